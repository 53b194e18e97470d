from importlib.resources import files

import pytest
from npe2 import PluginManager, PluginManifest


@pytest.fixture(scope="session")
def manifest_path():
    return files("delineo_plugins.napari_plugin") / "napari.yaml"


@pytest.fixture(autouse=True)
def plugins(manifest_path, monkeypatch, tmp_path):
    """A plugin manager with only Delineo's and napari's manifests."""
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "napari.yaml"))
    manager = PluginManager()
    manager.register(PluginManifest.from_file(manifest_path))
    manager.register(PluginManifest.from_distribution("napari"))
    monkeypatch.setattr(manager, "discover", lambda *_, **__: None)
    monkeypatch.setattr(PluginManager, "instance", lambda: manager)
    return manager


@pytest.fixture
def viewer(monkeypatch):
    """napari's model of a viewer, which draws nothing."""
    import napari
    from napari.utils.triangulation_backend import TriangulationBackend, set_backend

    set_backend(TriangulationBackend.pure_python)  # The default takes ten seconds to compile.
    model = napari.components.ViewerModel()
    monkeypatch.setattr(napari, "current_viewer", lambda: model)
    return model

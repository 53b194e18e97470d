import pytest

from delineo_engine.core.directories import get_models_directory
from delineo_engine.core.errors import Cancelled, DelineoError, MissingModelError
from delineo_engine.models.prompting.sam import PromptSegmenter, install_model, is_installed


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DELINEO_HOME", str(tmp_path / "home"))


@pytest.fixture
def source(tmp_path):
    """A directory with the expected files, but only one tensor."""
    pytest.importorskip("transformers")
    import numpy as np
    from safetensors.numpy import save_file

    (tmp_path / "config.json").write_text('{"model_type": "sam2"}')
    save_file({"weight": np.zeros(100)}, tmp_path / "model.safetensors")
    return tmp_path


@pytest.fixture
def hub(source, monkeypatch):
    """Serves `source` in place of the hub, reporting bytes as the hub's client does."""

    def download(repository, name, revision, local_dir, tqdm_class):
        assert len(bytes.fromhex(revision)) == 20  # A commit, not a branch.
        with tqdm_class(total=None, desc=name, initial=0) as bar:
            for _ in range(2):
                bar.update(50_000_000 if name.endswith("safetensors") else 10)
        (local_dir / name).write_bytes((source / name).read_bytes())

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


def test_without_the_model_the_command_is_named():
    assert not is_installed()
    with pytest.raises(MissingModelError, check=lambda e: e.model_name == "sam2.1-tiny"):
        PromptSegmenter()


def test_installation_from_a_directory_is_repeatable(source):
    for _ in range(2):
        install_model(lambda _: None, source)
    assert is_installed()
    assert [path.name for path in get_models_directory().iterdir()] == ["sam2.1-tiny"]
    with pytest.raises(DelineoError, match="damaged"):
        PromptSegmenter()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_truncated_or_missing_file_installs_nothing(source, name):
    (source / name).write_bytes((source / name).read_bytes()[:-5])
    with pytest.raises(DelineoError, match="damaged"):
        install_model(lambda _: None, source)
    (source / name).unlink()
    with pytest.raises(DelineoError, match="Expected"):
        install_model(lambda _: None, source)
    assert not list(get_models_directory().iterdir())


def test_a_download_reports_rising_progress(hub):
    fractions = []
    install_model(fractions.append)
    assert fractions == sorted(fractions)
    assert any(0.1 < fraction < 0.9 for fraction in fractions)
    assert fractions[-1] == 1


def test_a_cancelled_or_failed_download_leaves_nothing(hub, source):
    def cancel(fraction):
        if fraction > 0.1:
            raise Cancelled

    with pytest.raises(Cancelled):
        install_model(cancel)
    (source / "model.safetensors").unlink()
    with pytest.raises(DelineoError, match="Cannot download"):
        install_model(lambda _: None)
    assert not list(get_models_directory().iterdir())

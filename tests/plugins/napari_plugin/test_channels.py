import json

import numpy as np
import pytest
import shapely
import tifffile
import zarr

import delineo
from delineo_plugins.napari_plugin.image_layers import layer_to_image
from delineo_plugins.napari_plugin.readers import get_reader

PLANES = np.random.default_rng(0).integers(0, 4000, (3, 70, 90), np.uint16)


@pytest.fixture
def fluorescence_path(tmp_path):
    channels = {"Name": ["DAPI", "CD3", "CD8"], "Color": [0x0000FFFF, 0x00FF00FF, -65281]}
    metadata = {"axes": "CYX", "Channel": channels, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", PLANES, photometric="minisblack", metadata=metadata)
    return tmp_path / "a.ome.tif"


def test_channels_open_as_additive_layers_that_accept_outlines(viewer, fluorescence_path, tmp_path):
    layers = viewer.open(fluorescence_path, plugin="delineo")
    assert [layer.name for layer in layers] == ["a.ome: DAPI", "a.ome: CD3", "a.ome: CD8"]
    for layer, plane, rgb in zip(layers, PLANES, [(0, 0, 1), (0, 1, 0), (1, 1, 0)], strict=True):
        assert np.array_equal(np.asarray(layer.data), plane) and layer.blending == "additive"
        assert tuple(layer.colormap.colors[-1][:3]) == rgb
        assert layer.contrast_limits == pytest.approx([0, 4000], abs=20)
    feature = {"type": "Feature", "geometry": shapely.box(5, 5, 25, 15).__geo_interface__}
    (tmp_path / "a.geojson").write_text(json.dumps(feature))
    viewer.layers.selection.clear()
    (labels,) = viewer.open(tmp_path / "a.geojson", plugin="delineo")
    assert np.count_nonzero(labels.data) == 200
    with pytest.raises(delineo.DelineoError, match=r"fluorescence channels \(DAPI, CD3, CD8\)"):
        delineo.segment(layer_to_image(layers[0]), "nuclei")


def test_python_api_returns_all_channels(fluorescence_path):
    image = delineo.open(fluorescence_path)
    assert image.channel_names == ("DAPI", "CD3", "CD8")
    for array in (image.to_array(), image.pyramid()[0]):
        assert np.array_equal(np.asarray(array), PLANES.transpose(1, 2, 0))


def test_reader_accepts_zarr_only_with_ome_metadata(viewer, tmp_path):
    group = zarr.create_group(path := tmp_path / "a.zarr")
    group.create_array("0", data=PLANES[0])
    assert get_reader(str(path)) is None
    group.attrs["ome"] = {"multiscales": [{"datasets": [{"path": "0"}]}]}
    (layer,) = viewer.open(path, plugin="delineo")
    assert np.array_equal(np.asarray(layer.data), PLANES[0])

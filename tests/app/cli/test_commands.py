import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import shapely
import SimpleITK as sitk
import tifffile
from PIL import Image

from delineo_engine.algorithms.metrics.overlap import compute_dice, compute_panoptic_quality
from phantoms import make_geometry, make_noise, write_dicom_series, write_nifti
from shared_data import DATA, FORMATS, expected_cases, needs_shared

REAL_SLIDE = FORMATS / "slides/svs_jpeg/cmu-1-small-region.svs"


def list_imported_modules(*arguments):
    """The top-level modules that a command imports."""
    script = (
        "import atexit, sys; from delineo_app.cli import main; "
        "atexit.register(lambda: print(*{name.split('.')[0] for name in sys.modules})); main()"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_and_segment_import_no_torch_or_qt(slide_path, tmp_path):
    assert not list_imported_modules("--help") & {
        "numpy",
        "napari",
        "PySide6",
        "torch",
        "onnxruntime",
        "cv2",
    }
    segmenting = list_imported_modules(
        "segment", slide_path, "-m", "nuclei", "-o", tmp_path / "a.geojson", "--device", "cpu"
    )
    assert "onnxruntime" in segmenting
    assert not segmenting & {"torch", "napari", "PySide6"}


@needs_shared
@pytest.mark.parametrize(
    "name", [name for name in expected_cases("dicom/") if "mosaic" not in name]
)
def test_info_lists_every_volume_of_a_real_directory(delineo, name):
    case, images = (
        expected_cases(name)[name],
        delineo("info", FORMATS / name, "--json").json["images"],
    )
    expected = [volume for series in case["series"] for volume in series["volumes"]]
    assert sorted(image["shape"] for image in images) == sorted(each["shape"] for each in expected)
    origins = [
        [each["origin_lps"] for each in group if each.get("origin_lps")]
        for group in (images, expected)
    ]
    assert np.ravel(sorted(np.round(origins[0], 2).tolist())) == pytest.approx(
        np.ravel(sorted(np.round(origins[1], 2).tolist())), abs=0.02
    )


def test_info_describes_a_slide(delineo, slide_path):
    (image,) = delineo("info", slide_path, "--json").json["images"]
    assert (image["kind"], image["size_wh"], image["mpp_xy"], image["warnings"]) == (
        "slide",
        [900, 700],
        [0.5, 0.5],
        [],
    )
    assert "900 x 700" in delineo("info", slide_path).stdout


def test_every_output_format_holds_the_same_nuclei(delineo, slide_path, tissue, tmp_path):
    count = delineo(
        "segment", slide_path, "--model", "nuclei", "--out", tmp_path / "a.tif", "--json"
    ).json["nuclei"]
    instances = tifffile.imread(tmp_path / "a.tif")
    assert (instances.dtype, instances.shape, instances.max()) == (np.uint32, (700, 900), count)
    assert compute_panoptic_quality(instances, tissue[1]) > 0.65
    for name in ("b.geojson", "b.xml", "b.png"):
        assert "not been accepted" in delineo("export", slide_path, "--out", tmp_path / name).stderr
        delineo(
            "convert",
            tmp_path / name,
            "--image",
            slide_path,
            "--out",
            tmp_path / "c.tif",
            "--overwrite",
        )
        assert compute_panoptic_quality(tifffile.imread(tmp_path / "c.tif"), instances) > 0.999
    outlines = shapely.get_parts(shapely.from_geojson((tmp_path / "b.geojson").read_text()))
    assert len(outlines) == count
    assert shapely.is_valid(outlines).all()


def test_region_output_is_a_subset_of_whole_slide_output(delineo, slide_path, tmp_path):
    contours = []
    for name, options in [("a", ["--region", "all"]), ("b", ["--region", "200,100,650,480"])]:
        delineo(
            "segment",
            slide_path,
            "-m",
            "nuclei",
            "-o",
            out := tmp_path / f"{name}.geojson",
            "--no-keep",
            *options,
        )
        contours.append(shapely.get_parts(shapely.from_geojson(out.read_text())))
    inside = shapely.intersects(
        shapely.box(200, 100, 650, 480), shapely.centroid(shapely.envelope(contours[0]))
    )
    assert set(contours[1]) == set(contours[0][inside])
    assert "no project" in delineo("export", slide_path, "-o", tmp_path / "c.geojson").error_message


def test_the_crf_keeps_the_nuclei_of_a_run_and_of_a_file(delineo, slide_path, tissue, tmp_path):
    delineo("segment", slide_path, "-m", "nuclei", "-o", tmp_path / "a.tif", "--crf")
    delineo("refine", slide_path, tmp_path / "a.tif", "-o", tmp_path / "b.tif")
    run, refined = (tifffile.imread(tmp_path / name) for name in ("a.tif", "b.tif"))
    assert np.array_equal(np.unique(run), np.unique(refined))
    assert min(compute_panoptic_quality(each, tissue[1]) for each in (run, refined)) > 0.65


@pytest.mark.parametrize("method", ["local", "dense"])
def test_refine_aligns_an_offset_mask_with_the_edge_in_2d_and_3d(delineo, tmp_path, method):
    if method == "dense":
        pytest.importorskip("pydensecrf", reason="the dense CRF needs the densecrf extra")
    z, y, x = np.indices((16, 80, 80))
    truth, rough = (
        np.sqrt((2.5 * (z - 8)) ** 2 + (y - at) ** 2 + (x - at) ** 2) < 17 for at in (40, 43)
    )
    grey = (60 + 120 * truth + make_noise(truth.shape) / 80).astype(np.uint8)
    Image.fromarray(grey[8]).save(tmp_path / "image.png")
    Image.fromarray(rough[8] * np.uint8(255)).save(tmp_path / "mask.png")
    for name, voxels in [("image", grey), ("mask", rough * np.uint8(2))]:
        write_nifti(tmp_path / f"{name}.nii.gz", voxels, make_geometry(16, None, (1, 1, 2.5)))
    for suffix in ("png", "nii.gz"):
        files = [tmp_path / f"{name}.{suffix}" for name in ("image", "mask", "out")]
        assert delineo("refine", *files[:2], "--out", files[2], "--method", method).exit_code == 0
    assert compute_dice(np.asarray(Image.open(tmp_path / "out.png")) == 255, truth[8]) > 0.97
    assert compute_dice(nibabel.load(tmp_path / "out.nii.gz").get_fdata().T == 2, truth) > 0.95


def test_refine_takes_probabilities_of_one_class_or_of_several(delineo, tmp_path):
    z, y, x = np.indices((6, 60, 70))
    truth = (x > 20).astype(int) + (x > 45) * (y + z > 25)
    grey = (60 + 70 * truth + make_noise(truth.shape) / 200).astype(np.uint8)
    unnormalized = np.exp(
        1.5 * (truth == np.arange(3)[:, None, None, None]) + make_noise((3, *truth.shape), 1) / 900
    )
    maps = (unnormalized / unnormalized.sum(axis=0)).astype(np.float32)
    assert (maps.argmax(axis=0) == truth).mean() < 0.95
    Image.fromarray(grey[0]).save(tmp_path / "image.png")
    write_nifti(tmp_path / "image.nii", grey, make_geometry(6))
    tifffile.imwrite(tmp_path / "one.tif", maps[0, 0])
    flipped = make_geometry(
        6, np.diag([-1, 1, 1]), origin_lps=make_geometry(6).index_to_lps(np.array([0, 0, 69]))
    )
    write_nifti(tmp_path / "several.nii", maps[..., ::-1], flipped)
    delineo("refine", tmp_path / "image.png", tmp_path / "one.tif", "-o", tmp_path / "a.png")
    delineo("refine", tmp_path / "image.nii", tmp_path / "several.nii", "-o", tmp_path / "a.nii")
    assert compute_dice(np.asarray(Image.open(tmp_path / "a.png")) == 1, truth[0] == 0) > 0.97
    assert (truth == nibabel.load(tmp_path / "a.nii").get_fdata().T).mean() > 0.99
    tifffile.imwrite(tmp_path / "logits.tif", np.log(unnormalized[0, 0]))
    refused = delineo(
        "refine", tmp_path / "image.png", tmp_path / "logits.tif", "-o", tmp_path / "b.png"
    )
    assert "from 0 to 1" in refused.error_message


@needs_shared
def test_a_volumes_mask_lies_on_the_source_grid_in_every_format(delineo, tmp_path):
    source = DATA / "ct/lits_hu/images/lits_031.nii.gz"
    truth = sitk.ReadImage(DATA / "ct/lits_hu/labels/lits_031.nii.gz")
    result = delineo(
        "segment", source, "-m", "liver-ct", "-o", tmp_path / "a.nii.gz", "--json"
    ).json
    delineo("export", source, "-o", tmp_path / "a.seg.nrrd")
    delineo("segment", source, "-m", "liver-ct", "-o", tmp_path / "b.nrrd", "--crf")
    for name in ("a.nii.gz", "a.seg.nrrd", "b.nrrd"):
        actual = sitk.Resample(
            sitk.ReadImage(tmp_path / name), truth, interpolator=sitk.sitkNearestNeighbor
        )
        assert (
            compute_dice(sitk.GetArrayFromImage(actual) > 0, sitk.GetArrayFromImage(truth) > 0)
            > 0.93
        )
    assert result["volume_ml"] == pytest.approx(1241, rel=0.1)
    delineo(
        "segment",
        source,
        "-m",
        "liver-ct",
        "-o",
        tmp_path / "c.nii",
        "--region",
        "0,0,10,100,256,20",
    )
    whole, part = (nibabel.load(tmp_path / name).get_fdata() for name in ("a.nii.gz", "c.nii"))
    assert part.sum() == part[:100, :, 10:20].sum() == whole[:100, :, 10:20].sum() > 0


def test_a_series_is_chosen_by_number_and_converted(delineo, tmp_path):
    for number in (1, 2):
        write_dicom_series(
            tmp_path / f"study/{number}",
            make_noise(seed=number),
            make_geometry(),
            SeriesNumber=number,
            StudyInstanceUID="1.2",
        )
    assert (
        "--volume 0 to 1"
        in delineo("convert", tmp_path / "study", "-o", tmp_path / "a.nrrd").error_message
    )
    delineo("convert", tmp_path / "study", "--volume", 1, "-o", tmp_path / "a.nrrd")
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nrrd")), make_noise(seed=2)
    )


def test_prompt_segments_a_box_and_propagates_across_slices(delineo, tmp_path, with_prompt_model):
    z, y, x = np.indices((12, 90, 120))
    truth = np.sqrt((5 * (z - 6)) ** 2 + (y - 40) ** 2 + (x - 70) ** 2) < 19
    grey = (60 + 120 * truth + make_noise(truth.shape) / 80).astype(np.uint8)
    write_nifti(tmp_path / "a.nii", grey, make_geometry(12, None, (1, 1, 5)))
    Image.fromarray(grey[6]).save(tmp_path / "a.png")
    delineo("prompt", tmp_path / "a.png", "--point", "70,40", "-o", tmp_path / "b.png")
    delineo(
        "prompt",
        tmp_path / "a.nii",
        "--box",
        "50,20,91,61",
        "--slice",
        6,
        "--propagate",
        "-o",
        tmp_path / "b.nii",
    )
    assert compute_dice(np.asarray(Image.open(tmp_path / "b.png")) > 0, truth[6]) > 0.9
    assert compute_dice(nibabel.load(tmp_path / "b.nii").get_fdata().T > 0, truth) > 0.85


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("segment {slide} -m nuclei -o {here}/missing/a.geojson", "Cannot write"),
        ("segment {slide} -m nuclei -o {here}/taken.geojson", "--overwrite"),
        ("segment {slide} -m nuclei -o {slide} --overwrite", "the image itself"),
        ("segment {slide} -m nuclei -o {here}/a.nii.gz", "must end with"),
        ("segment {slide} -m nucleii -o {here}/a.tif", "no model"),
        ("segment {slide} -m liver-ct -o {here}/a.tif", "this is a slide"),
        ("segment {slide} -m nuclei -o {here}/a.tif --region 1,2,3", "X0,Y0,X1,Y1"),
        ("segment {slide} -m nuclei -o {here}/a.tif --region 5000,0,6000,9", "outside"),
        ("segment {slide} -m nuclei -o {here}/a.tif --mpp 250", "not plausible"),
        ("segment {slide} -m nuclei -o {here}/a.tif --project {here}/taken.geojson", "Cannot use"),
        ("segment {slide} -m nuclei", "Missing option"),
        ("segment {here}/cut.tif -m nuclei -o {here}/a.geojson", "cut off"),
        ("segment {here}/damaged.tif -m nuclei -o {here}/a.geojson", "damaged near"),
        ("segment {here}/taken.geojson -m nuclei -o {here}/a.geojson", "not an image"),
        ("segment {here}/nowhere.svs -m nuclei -o {here}/a.geojson", "Cannot find"),
        ("convert {here}/taken.geojson -o {here}/a.tif", "--image"),
        ("prompt {slide} --box 1,1,50,50 -o {here}/a.tif", "models add sam2.1-tiny"),
        ("prompt {slide} -o {here}/a.tif", "--box"),
        ("segmnet", "neither a command nor a file"),
    ],
)
def test_invalid_input_prints_one_error_line_and_changes_no_file(
    delineo, slide_path, tmp_path, command, message
):
    data = slide_path.read_bytes()
    (tmp_path / "cut.tif").write_bytes(data[: len(data) // 3])
    (tmp_path / "damaged.tif").write_bytes(data[:60_000] + b"\xff\xd3" * 50 + data[60_100:])
    (tmp_path / "taken.geojson").write_text("[]")
    before = {path: path.read_bytes() for path in (*tmp_path.iterdir(), slide_path)}
    arguments = [word.format(slide=slide_path, here=tmp_path) for word in command.split()]
    assert message in delineo(*arguments).error_message
    assert {path: path.read_bytes() for path in (*tmp_path.iterdir(), slide_path)} == before


def test_models_are_listed_with_their_licences(delineo):
    cards = {card["name"]: card for card in delineo("models", "--json").json["models"]}
    assert cards.keys() >= {"nuclei", "liver-ct", "glioma-mri"}
    assert cards["nuclei"]["licence"] in delineo("models").stdout


@needs_shared
def test_installed_wheel_segments_and_exports_outside_the_checkout(tmp_path, pytestconfig):
    def run_python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    run_python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        "installed",
        pytestconfig.rootpath,
    )
    script = (
        "import sys; sys.path.insert(0, 'installed'); "
        "import delineo_engine as e, delineo_resources as r, delineo_app.cli as c; "
        "assert all('installed' in each.__file__ for each in (e, r, c)); c.main()"
    )
    result = json.loads(
        run_python("-c", script, "segment", REAL_SLIDE, "-m", "nuclei", "-o", "a.geojson", "--json")
    )
    run_python("-c", script, "export", REAL_SLIDE, "-o", "b.geojson")
    assert (
        len(json.loads((tmp_path / "b.geojson").read_text())["features"]) == result["nuclei"] > 1000
    )
    for package in ("app", "engine", "plugins", "resources", "training"):
        for path in (directory := pytestconfig.rootpath / package).rglob("*.*"):
            if "__pycache__" not in path.parts and path.is_file():
                assert (tmp_path / "installed" / path.relative_to(directory)).is_file()
    (entry_points,) = tmp_path.glob("installed/*.dist-info/entry_points.txt")
    assert "delineo_plugins.napari_plugin:napari.yaml" in entry_points.read_text("utf-8")

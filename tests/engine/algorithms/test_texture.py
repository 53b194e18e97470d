"""The features, against published values, other implementations and their own symmetries."""

import csv

import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops

from delineo_engine.algorithms.texture import FAMILIES, FEATURE_NAMES, compute_texture_features
from delineo_engine.core.errors import DelineoError
from shared_data import FORMATS, needs_shared

PHANTOM = FORMATS / "radiomics" / "ibsi_digital_phantom"
BRAIN = FORMATS / "radiomics" / "pyradiomics_brain1"

SIZE_TAGS = {
    "GLRLM": "sre lre lgre hgre srlge srhge lrlge lrhge glnu rlnu rlnu_norm gl_var rl_var rl_entr "
    "glnu_norm r_perc",
    "GLSZM": "sze lze lgze hgze szlge szhge lzlge lzhge glnu zsnu zsnu_norm gl_var zs_var zs_entr "
    "glnu_norm z_perc",
    "NGLDM": "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu dcnu dcnu_norm gl_var dc_var dc_entr",
    "GLCM": "auto_corr joint_avg clust_prom clust_shade clust_tend contrast corr diff_avg "
    "diff_entr diff_var energy joint_entr info_corr1 info_corr2 inv_diff_mom inv_diff_mom_norm "
    "inv_diff inv_diff_norm inv_var joint_max sum_avg sum_entr joint_var",
}
"""IBSI's names, in the order of `FAMILIES`. IBSI has no MCC."""


def compute_named_features(grey, mask, *options):
    return dict(zip(FEATURE_NAMES, compute_texture_features(grey, mask, *options), strict=True))


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def generate_random_regions(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape = rng.integers(2, 9, rng.integers(2, 4))
        mask = rng.random(shape) < rng.choice([0.3, 0.7, 1])
        mask.flat[:2] = True
        yield rng.integers(-60, rng.choice([-50, 0, 150]), shape), mask


@needs_shared
def test_the_brain_tumour_has_the_baseline_values_of_pyradiomics(delineo, tmp_path):
    files = BRAIN / "brain1_image.nrrd", BRAIN / "brain1_label.nrrd"
    assert delineo("features", *files, "--2d", "--out", tmp_path / "f.csv").exit_code == 0
    (row,) = read_csv_rows(tmp_path / "f.csv")
    reference = read_csv_rows(BRAIN / "reference_values.csv")
    expected = {f"{r['family'].lower()}_{r['feature']}": float(r["value"]) for r in reference}
    assert len(expected) == 70
    assert {name: float(row[name]) for name in FEATURE_NAMES} == pytest.approx(expected, rel=1e-9)


@needs_shared
@pytest.mark.parametrize(("options", "aggregation"), [([], "3D"), (["--2d"], "2_5D")])
def test_the_ibsi_phantom_has_the_consensus_values(delineo, tmp_path, options, aggregation):
    files = PHANTOM / "image/phantom.nii.gz", PHANTOM / "mask/mask.nii.gz"
    delineo("features", *files, *options, "--bin-width", 1, "--out", tmp_path / "f.csv")
    (row,) = read_csv_rows(tmp_path / "f.csv")
    expected = {
        (r["family"], r["feature"]): float(r["value"])
        for r in read_csv_rows(PHANTOM / "reference_values.csv")
        if r["aggregation"] in (aggregation, f"{aggregation}_avg")
    }
    for family, tags in SIZE_TAGS.items():
        our_name = family.lower().removeprefix("n")
        for tag, name in zip(tags.split(), FAMILIES[our_name], strict=False):
            actual = float(row[f"{our_name}_{name}"])
            assert actual == pytest.approx(expected[family, tag], rel=0.005), name


def test_co_occurrence_agrees_with_scikit_image_and_haralicks_matrix():
    grey = np.random.default_rng(1).integers(6, size=(9, 14), dtype=np.uint8)
    actual = compute_named_features(grey, np.ones(grey.shape, bool), 1)
    pairs = graycomatrix(grey, [1], np.arange(4) * np.pi / 4, 6, symmetric=True, normed=True)
    names = {"Contrast": "contrast", "Idm": "homogeneity", "JointEnergy": "ASM"}
    for our_name, reference_name in (
        names | {"Correlation": "correlation", "SumSquares": "variance"}
    ).items():
        assert actual[f"glcm_{our_name}"] == pytest.approx(
            graycoprops(pairs, reference_name).mean()
        )
    steps = [p / p.sum(axis=1, keepdims=True) for p in pairs[:, :, 0].transpose(2, 0, 1)]
    second = [np.sort(np.linalg.eigvals(step @ step).real)[-2] for step in steps]
    assert actual["glcm_MCC"] == pytest.approx(np.sqrt(second).mean())


def test_zones_match_scipy_connected_components():
    for grey, mask in generate_random_regions(30):
        sizes = []
        for level in np.unique(grey[mask] // 25):
            components, _ = ndimage.label(mask & (grey // 25 == level), np.ones([3] * grey.ndim))
            sizes += np.bincount(components.ravel())[1:].tolist()
        actual = compute_named_features(grey, mask)
        assert actual["glszm_ZoneVariance"] == pytest.approx(np.var(sizes))
        assert actual["glszm_ZonePercentage"] == pytest.approx(len(sizes) / mask.sum())


def test_features_are_invariant_to_rotation_padding_and_background():
    for grey, mask in generate_random_regions(40):
        expected = pytest.approx(compute_texture_features(grey, mask), abs=1e-6)
        assert compute_texture_features(grey.T[::-1], mask.T[::-1]) == expected
        assert compute_texture_features(np.pad(grey, 2), np.pad(mask, 2)) == expected
        assert compute_texture_features(np.where(mask, grey + 75, np.nan), mask) == expected


def test_a_flat_region_is_perfectly_correlated_and_has_no_entropy():
    actual = compute_named_features(np.full((3, 4), 80), np.ones((3, 4), bool))
    assert np.isfinite(list(actual.values())).all()
    assert [actual[f"glcm_{n}"] for n in ("Correlation", "MCC", "JointEnergy")] == [1, 1, 1]
    assert [actual[f"glcm_{n}"] for n in ("Imc1", "Imc2", "Contrast", "JointEntropy")] == [0] * 4
    assert actual["glrlm_RunPercentage"] == pytest.approx((3 + 4 + 6 + 6) / 4 / 12)
    assert actual["glszm_LargeAreaEmphasis"] == 144


def test_one_pixel_has_no_pairs_or_runs_but_is_a_zone():
    for name, value in compute_named_features(np.array([[7]]), np.array([[True]])).items():
        if name.startswith(("glcm", "glrlm")) and name != "glcm_MCC":
            assert np.isnan(value)
        else:
            assert value == (0 if name.endswith(("Variance", "Entropy")) else 1)


def test_a_direction_counts_for_runs_only_if_the_region_extends_along_it():
    line = compute_named_features(np.zeros((1, 5)), np.ones((1, 5), bool))
    assert line["glrlm_LongRunEmphasis"] == 25
    apart = compute_named_features(np.zeros((1, 3)), np.array([[True, False, True]]))
    assert apart["glrlm_RunPercentage"] == 1
    assert np.isnan(apart["glcm_Contrast"])


@pytest.mark.parametrize(
    ("values", "bin_width", "message"),
    [
        ([0, np.nan], 25, "not numbers"),
        ([0, np.inf], 25, "infinite"),
        ([0, 4096], 1, "larger bin width"),
        ([0, 1], 0, "above 0"),
        ([0, 1], np.nan, "above 0"),
        ([1e300, 1e300], 1e-300, "larger bin width"),
    ],
)
def test_values_that_cannot_be_binned_are_rejected(values, bin_width, message):
    with pytest.raises(DelineoError, match=message):
        compute_texture_features(np.array([values]), np.ones((1, 2), bool), bin_width)
    assert (
        compute_named_features(np.array([[0, 4095]]), np.ones((1, 2), bool), 1)["glcm_Contrast"]
        == 4095**2
    )

import pytest

from delineo_engine.models.registry import load_model
from shared_data import DATA, needs_shared


@needs_shared
def test_rotations_do_not_change_the_volume_of_a_model_trained_upright(delineo, tmp_path):
    command = "segment", DATA / "ct/lits_hu/images/lits_031.nii.gz", "-m", "liver-ct", "--json"
    plain = delineo(*command, "-o", tmp_path / "plain.nii.gz").json
    rotated = delineo(*command, "-o", tmp_path / "rotated.nii.gz", "--rotations").json
    assert rotated["volume_ml"] == plain["volume_ml"] == pytest.approx(1241, rel=0.1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("nuclei", True), ("sarcoma-mri", True), ("liver-ct-full", False), ("glioma-mri", False)],
)
def test_rotations_apply_only_to_models_trained_on_them(name, expected):
    assert load_model(name).with_rotations(True).card.rotations == expected


def test_a_recipe_with_quarter_turns_marks_its_card():
    from delineo_training.recipe import load_recipe

    recipe = load_recipe("liver-ct")
    assert not recipe.model_card.accepts_rotations
    assert recipe.apply_overrides({"augmentation.quarter_turns": True}).model_card.accepts_rotations

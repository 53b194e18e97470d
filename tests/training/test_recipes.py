import pytest
import torch

from delineo_engine.core.errors import DelineoError
from delineo_engine.models.networks.build import build_network
from delineo_training.lineage import attach_teacher
from delineo_training.optimisers import compute_learning_rate
from delineo_training.recipe import SHIPPED_RECIPES, load_recipe, parse_setting


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED_RECIPES.glob("*.toml")))
def test_every_shipped_recipe_makes_a_network_that_takes_its_crops(name):
    recipe = load_recipe(name)
    card, side = recipe.model_card, recipe.schedule.crop_px
    with torch.device("meta"):  # Shapes alone, so the papers' sizes cost nothing.
        network = build_network(card, pretrained=False).eval()
        logits = network(torch.empty(1, card.task.input_channels, side, side))
    assert card.name == name
    assert logits.shape == (1, card.task.output_channels, side, side)


@pytest.mark.parametrize("name", ["nuclei", "liver-ct", "glioma-mri", "sarcoma-mri"])
def test_each_student_can_be_taught_by_its_full_model(name):
    teacher = load_recipe(f"{name}-full").model_card
    recipe = attach_teacher(load_recipe(name), teacher)
    assert recipe.schedule.crop_px == teacher.window_px
    assert recipe.card.training_data[-1] == f"Distilled from {name}-full"


def test_a_teacher_that_sees_other_inputs_is_refused():
    with pytest.raises(DelineoError, match=r"card\.task\.kind"):
        attach_teacher(load_recipe("liver-ct"), load_recipe("glioma-mri-full").model_card)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("nuclei", "schedule.step=5", "schedule.step: Extra"),
        ("nuclei", "schedule.batch_size=0", "greater than 0"),
        ("nuclei", "schedule.learning_rate=nan", "finite"),
        ("nuclei", "data.9.weight=1", "no setting"),
        ("nuclei", "schedule.steps.x=1", "no setting"),
        ("nuclei", "data.0.decoy=true", "MRI and CT alone"),
        ("nuclei", "schedule.unet_first_share=0.5", "ostransnet alone"),
        ("nuclei", "card.network.width=3", "card.network: .*width"),
        ("nuclei", "loss.learn_balance=true", "both dice and boundary"),
        ("nuclei", "schedule", "KEY=VALUE"),
        ("nuclei-full", "schedule.crop_px=112", "multiple of 32"),
        ("liver-ct", "augmentation.pipeline=mspinet", "MRI and CT"),
        ("sarcoma-mri", "schedule.crop_px=128", "region_px"),
        ("paper-wmt", "loss.cross_entropy=0", "above zero"),
        ("paper-pspnet", "card.task.mpp=0.5", "either mpp or short_side_px"),
    ],
)
def test_a_wrong_setting_is_named(name, setting, message):
    with pytest.raises(DelineoError, match=message):
        load_recipe(name).apply_overrides(dict([parse_setting(setting)]))


def test_settings_are_toml_or_bare_words_and_steps_replace_epochs():
    typed = ["schedule.steps = 7", "schedule.optimiser=sgd", 'card.network.branches=["fine"]']
    recipe = load_recipe("paper-wmt").apply_overrides(dict(map(parse_setting, typed)))
    assert (recipe.schedule.steps, recipe.schedule.epochs) == (7, None)
    assert (recipe.schedule.optimiser, recipe.card.network["branches"]) == ("sgd", ["fine"])


def test_a_file_that_is_no_recipe_is_refused(tmp_path):
    with pytest.raises(DelineoError, match=r"one of: .*nuclei"):
        load_recipe("absent")
    (tmp_path / "r.toml").write_text("[card")
    with pytest.raises(DelineoError, match="not valid UTF-8 TOML"):
        load_recipe(str(tmp_path / "r.toml"))


@pytest.mark.parametrize(
    ("name", "scheduler"),
    [
        ("paper-pspnet", lambda o: torch.optim.lr_scheduler.PolynomialLR(o, 50, 0.9)),
        ("nuclei", lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 50)),
    ],
)
def test_decays_match_torchs_schedulers_after_the_warm_up(name, scheduler):
    schedule = load_recipe(name).schedule
    optimiser = torch.optim.SGD([torch.zeros(1)], schedule.learning_rate)
    theirs = scheduler(optimiser)
    for step in range(1, 50):
        optimiser.step()
        theirs.step()
        assert compute_learning_rate(schedule, step, 50) == pytest.approx(theirs.get_last_lr()[0])
    first = compute_learning_rate(schedule, 0, 1000) / schedule.learning_rate
    assert first == pytest.approx(1 / 30 if schedule.warm_up_share else 1)

"""Installing third-party models, and rejecting invalid cards and damaged weights."""

import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

from delineo_engine.core.directories import get_models_directory
from delineo_engine.core.errors import DelineoError, OutputExistsError
from delineo_engine.models.registry import Model, compare_with_student, list_models, load_model
from delineo_engine.services import models
from tiny_models import LESION_TASK, NETWORKS, NUCLEI_TASK, make_tiny_card, write_tiny_model

pytest.importorskip("torch")


def add_model(source, overwrite=False):
    return load_model(models.add_model(models.AddModelRequest(source, overwrite)).directory)


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("DELINEO_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("original") / "m", "student").directory


@pytest.fixture
def model_directory(original, tmp_path):
    """A third-party model: a card with no network, and an ONNX file."""
    model_directory = shutil.copytree(
        original, tmp_path / "theirs", ignore=lambda *_: ["model.safetensors"]
    )
    edit_card(model_directory, network={})
    return model_directory


def edit_card(model_directory, **changes):
    path = model_directory / "card.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_refused(source, message):
    with pytest.raises(DelineoError, match=message):
        add_model(str(source))
    assert list(get_models_directory().glob("*")) == []


def test_directory_is_installed_without_other_files_and_replaced_only_with_overwrite(
    model_directory,
):
    (model_directory / "extra.pkl").write_bytes(b"never copied")
    added = add_model(str(model_directory))
    assert added in list_models()
    assert sorted(path.name for path in added.directory.iterdir()) == ["card.json", "model.onnx"]
    edit_card(model_directory, title="Second")
    with pytest.raises(OutputExistsError):
        add_model(str(model_directory))
    add_model(str(model_directory), overwrite=True)
    assert load_model("TINY").card.title == "Second"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "../escape"}, "name"),
        ({"name": "Nuclei"}, "Delineo's own"),
        ({"licnce": "x"}, "licnce"),
        ({"format_version": 2}, "format_version"),
        (
            {"task": {**LESION_TASK, "context_slices": 2}},
            "5 input channels, but its weights take 3",
        ),
        ({"task": {**LESION_TASK, "modality": "CT"}}, "window_hu"),
        ({"task": NUCLEI_TASK}, r"shape \(1, 2, 64, 64\)"),
    ],
)
def test_invalid_card_is_rejected(model_directory, changes, message):
    edit_card(model_directory, **changes)
    assert_refused(model_directory, message)


@pytest.mark.parametrize(
    ("name", "installed", "message"),
    [
        ("model.onnx", 500, "damaged"),
        ("model.onnx", 0, "damaged"),
        ("card.json", 20, "Invalid JSON"),
    ],
)
def test_truncated_file_is_rejected(model_directory, name, installed, message):
    (model_directory / name).write_bytes((model_directory / name).read_bytes()[:installed])
    assert_refused(model_directory, message)


@pytest.mark.parametrize("name", ["card.json", "model.onnx"])
def test_a_missing_file_is_named(model_directory, name):
    (model_directory / name).unlink()
    assert_refused(model_directory, f"no {name}")


def test_torch_weights_must_be_intact_and_match_the_network_spec(tmp_path):
    model_directory = write_tiny_model(tmp_path / "full").directory
    edit_card(model_directory, network=NETWORKS["segnet"])
    assert_refused(model_directory, "do not match the network")
    (model_directory / "model.safetensors").write_bytes(b"\x10" + bytes(40))
    assert_refused(model_directory, "damaged")


def test_a_repository_is_added_if_it_has_a_card(model_directory, monkeypatch):
    commits, downloaded_commits = {None: "a" * 40, "v1": "b" * 40}, set()

    def get_info(repository, revision):
        if repository == "lab/offline":
            raise ConnectionError
        names = ["model.onnx", "weights.pkl", *["card.json"] * (repository == "lab/tiny")]
        files = [SimpleNamespace(rfilename=name) for name in names]
        return SimpleNamespace(sha=commits[revision], siblings=files)

    def download(repository, name, revision, local_dir):
        downloaded_commits.add(revision)
        local_dir.mkdir(exist_ok=True)
        shutil.copy(model_directory / name, local_dir)

    monkeypatch.setattr(huggingface_hub, "model_info", get_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_refused("lab/offline", "connection")
    assert_refused("lab/other", "lab/other has no card.json")
    assert_refused("not a name", "owner/name")
    assert add_model("lab/tiny") == load_model("tiny")
    assert downloaded_commits == {commits[None]}
    pinned = add_model("lab/tiny@v1", overwrite=True)
    source = json.loads((pinned.directory / "source.json").read_text())
    assert source == {"repository": "lab/tiny", "revision": commits["v1"]}
    assert downloaded_commits == set(commits.values())


@pytest.mark.parametrize(("dice", "warned"), [(0.79, True), (0.8, True), (0.81, False)])
def test_full_model_that_does_not_beat_its_student_gets_a_warning(tmp_path, dice, warned):
    student, full = (
        Model(tmp_path, make_tiny_card(name=name, scores={"test: set": {"dice": score}}))
        for name, score in (("a", 0.8), ("a-full", dice))
    )
    assert ("does not beat 'a'" in compare_with_student(full, [student, full])) == warned
    assert compare_with_student(student, [student, full]) == ""

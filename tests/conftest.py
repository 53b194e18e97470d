import json
from dataclasses import dataclass

import pytest

from delineo_app.cli import main
from delineo_engine.io.images.open_slide import open_slide
from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid
from delineo_engine.models.registry import load_model
from delineo_engine.models.runners.runner import Runner
from delineo_engine.storage.project import Project
from delineo_engine.storage.slide_annotation import SlideAnnotation
from prompt_fixture import prompt_model_directory  # noqa: F401
from released_files import copy_released_project, get_released_directory  # noqa: F401

pytest_plugins = ["pytester", "skip_policy"]


@pytest.fixture(autouse=True)
def isolated_home(tmp_path_factory, monkeypatch):
    """Point DELINEO_HOME at a temporary directory, away from the real projects and models."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("DELINEO_HOME", str(home))
    monkeypatch.setenv("DELINEO_TRACEBACK", "1")  # Re-raise unexpected exceptions.
    return home


@pytest.fixture
def with_prompt_model(request, monkeypatch):
    """Point DELINEO_HOME at a directory in which the prompt model is installed."""
    monkeypatch.setenv(
        "DELINEO_HOME", str(request.getfixturevalue("prompt_model_directory").parents[1])
    )


@pytest.fixture(scope="session")
def tissue():
    """A synthetic RGB image, and its ground-truth instance labels."""
    return generate_tissue((900, 700), seed=3)


@pytest.fixture(scope="session")
def slide_path(tissue, tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "tissu synthétique.tif"
    write_pyramid(path, tissue[0], MPP)
    return path


@pytest.fixture(scope="session")
def nuclei_model():
    model = load_model("nuclei")
    return model, Runner(model, "cpu")


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as opened:
        yield opened


@pytest.fixture
def annotation(project, slide_path):
    return SlideAnnotation(project, open_slide(slide_path))


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def error_message(self):
        """The single stderr line of a failed command."""
        assert self.exit_code != 0
        assert self.stdout == ""
        (line,) = self.stderr.splitlines()
        return line


@pytest.fixture
def delineo(capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(each) for each in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command

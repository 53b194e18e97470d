import pytest

from delineo_engine.storage.project import Project
from delineo_engine.storage.steps import StepKind
from released_files import RELEASED_COMMITS


@pytest.mark.parametrize("commit", RELEASED_COMMITS)
def test_migration_assigns_a_kind_to_each_step(copy_released_project, commit):
    directory, _ = copy_released_project(commit)
    with Project(directory) as project, project.open_history(project.list_cases()[1]) as history:
        kinds = [step.kind for step in history.list_steps()]
    assert kinds == [StepKind.RUN, StepKind.EDIT, StepKind.EDIT, StepKind.REVIEW]

"""Fixtures for running one service through each front end.

A test module defines one `run_<front end>` function for each front end that offers its service, and
compares their results through `annotation_snapshots`. Each function takes `front_ends`, whose
attributes are created on first use, so the command line's case opens no window.
"""

from functools import cached_property

import pytest

from app.conftest import user  # noqa: F401
from delineo_engine.io.images.synthetic_slide import MPP, generate_tissue, write_pyramid
from plugins.napari_plugin.conftest import manifest_path, plugins, viewer  # noqa: F401


class FrontEnds:
    def __init__(self, request, directory):
        self._get_fixture, self.directory = request.getfixturevalue, directory

    def run_command(self, *arguments):
        """Return the command's JSON output, and assert that it succeeded."""
        return self._get_fixture("delineo")(*arguments, "--json").json

    @cached_property
    def user(self):
        """The window's driver. Its project is in `user.folder`."""
        return self._get_fixture("user")

    @cached_property
    def viewer(self):
        """A plain napari's ViewerModel."""
        return self._get_fixture("viewer")

    def create_panel(self, name):
        """Return the plain-napari panel with the command id `delineo.<name>`."""
        qtbot, widgets = self._get_fixture("qtbot"), self._get_fixture("plugins").iter_widgets()
        widget = next(each for each in widgets if each.command == f"delineo.{name}")
        panel = widget.get_callable()(self.viewer)
        qtbot.addWidget(panel.native)
        return panel

    def run_panel(self, panel):
        """Trigger the panel's action, wait for its worker, and return its status text."""
        panel.action.trigger()
        self._get_fixture("qtbot").waitUntil(lambda: panel.jobs.is_idle, timeout=120_000)
        return panel.status.text()


@pytest.fixture
def front_ends(request, tmp_path):
    return FrontEnds(request, tmp_path)


@pytest.fixture(scope="session")
def small_slide_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("front_ends") / "slide.tif"
    write_pyramid(path, generate_tissue((320, 320), seed=0)[0], MPP)
    return path

"""delineo [PATH...] and delineo demo"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from delineo_app.cli import options
from delineo_engine.core.errors import DelineoError


def open_window(
    paths: Annotated[list[Path] | None, Argument(help="Slides, scans or folders of them.")] = None,
    mpp: options.Mpp = None,
    volume: options.VolumeIndex = None,
    project_directory: options.ProjectDirectory = None,
) -> None:
    """Open the window. This is what 'delineo' alone does."""
    for path in paths or []:
        if not path.exists():
            raise DelineoError(f"'{path}' is neither a command nor a file. See: delineo --help")
    from delineo_app.launch import launch_window

    launch_window(
        project_directory,
        lambda window: window.open_paths(paths or [], mpp=mpp, volume_index=volume),
    )


def open_demo(project_directory: options.ProjectDirectory = None) -> None:
    """Open a synthetic slide and segment it, offline."""
    from delineo_app.launch import launch_window

    launch_window(project_directory, lambda window: window.file_actions.open_demo())

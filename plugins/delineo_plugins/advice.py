"""Formats an error for the window: its cause, then the menu item or tool that resolves it."""

from delineo_engine.core import errors


def format_error(error: BaseException) -> str:
    return f"{errors.describe_error(error)} {_get_advice(error)}".rstrip()


def _get_advice(error: BaseException) -> str:
    match error:
        case errors.MissingPixelSizeError():
            return "Set the pixel size: about 0.25 microns at 40x, and 0.5 at 20x."
        case errors.RegionRequiredError():
            return "Draw a box around the lesion first."
        case errors.MissingModelError():
            return "Choose the Click tool again to download it."
        case errors.CorruptDataError():
            return (
                "Open a backup, or choose File > Check the project for damage, "
                "which can recover what is intact."
            )
        case errors.UnverifiedImageError(image_path=path, project_directory=directory):
            return (
                f'Say which in a terminal: delineo relink "{path}" --project "{directory}" '
                "and --same or --changed."
            )
    return ""

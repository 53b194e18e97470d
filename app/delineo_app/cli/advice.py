"""An error as the command line prints it: its cause, and the option or command that helps."""

from delineo_engine.core import errors


def format_error(error: BaseException) -> str:
    return f"{errors.describe_error(error)} {_get_advice(error)}".rstrip()


def _get_advice(error: BaseException) -> str:
    match error:
        case errors.ArgumentError(parameter=parameter, suggested_value=value):
            option = f"--{parameter.replace('_', '-')}"
            if value is None:
                return f"Give {option} another value."
            return f"Pass {option}." if value is True else f"Pass {option} {value}."
        case errors.OutputExistsError():
            return "Choose another name, or pass --overwrite."
        case errors.MissingPixelSizeError():
            return "Give it with --mpp: about 0.25 at 40x and 0.5 at 20x."
        case errors.MissingImageError():
            return "Name that image with --image."
        case errors.AmbiguousImageError(image_count=count):
            return f"List them with 'delineo info', and choose one with --volume 0 to {count - 1}."
        case errors.RegionRequiredError():
            return (
                "Pass --region X0,Y0,Z0,X1,Y1,Z1 around the lesion "
                "('all' if the scan is cropped to it)."
            )
        case errors.MissingModelError(model_name=name):
            return f"Run: delineo models add {name}"
        case errors.CorruptDataError(project_directory=directory):
            return (
                "Open a backup, or copy what is intact to a new project with: "
                f'delineo doctor --project "{directory}" --recover NEW_DIRECTORY'
            )
        case errors.UnverifiedImageError(image_path=path, project_directory=directory):
            return (
                f'Say which with: delineo relink "{path}" --project "{directory}" '
                "and --same or --changed."
            )
    return ""

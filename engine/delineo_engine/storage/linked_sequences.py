"""Opening the images that are linked to a case, by the name of their MR sequence."""

from collections.abc import Sequence

from delineo_engine.core.errors import DelineoError, UnrecoverableError
from delineo_engine.core.volumes.protocol_terms import parse_input_sequence
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.storage.image_links import LinkRole
from delineo_engine.storage.project import Project


def open_linked_sequences(
    project: Project, volume: Volume, names: Sequence[str]
) -> tuple[dict[str, Volume], list[str]]:
    """Return those of `names` that the case of `volume` has, in its coordinates, and warnings.

    Each is an optional input of a model, so one that is ambiguous or unreadable is left out.
    """
    if not names or (case := project.find_case_for_image(volume)) is None:
        return {}, []
    links = [each for each in project.list_linked_images(case) if each.role == LinkRole.SEQUENCE]
    open_image, volumes, warnings = project.create_image_opener(), {}, []
    for name in names:
        matches = [each for each in links if parse_input_sequence(each.sequence) == name]
        if len(matches) > 1:
            warnings.append(f"The model ran without {name}: {len(matches)} series have that name.")
        elif matches:
            try:
                image = open_image(matches[0].case)
            except UnrecoverableError:
                raise
            except DelineoError as error:
                warnings.append(f"The model ran without {name}. {error}")
                continue
            if isinstance(image, Volume) and image.modality in (None, "MR"):
                volumes[name] = matches[0].transform_volume(image)
    return volumes, warnings

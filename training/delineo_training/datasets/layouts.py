"""The ways that a directory can pair images with their labels."""

from collections.abc import Sequence
from pathlib import Path

from delineo_engine.core.errors import DelineoError, InvalidFileError
from delineo_engine.io.files import get_stem

INDEX_FILE = "index.csv"
PROVENANCE_FILE = "provenance.json"
IGNORE_DIRECTORY = "ignore"
OUTLINE_SUFFIXES = (".xml", ".annotations", ".geojson", ".geojson.gz", ".json")
_GLEASON_IMAGES = "Train Imgs"
_GLEASON_MAP_ENDING = "_classimg_nonconvex"
POINTS_DIRECTORY = "points"
_LABEL_DIRECTORIES = ("instances", "labels", "masks", "annotations", "classes")


def pair_files(directory: Path, by_class: bool) -> tuple[dict[str, Path], dict[str, Path]]:
    """Map ids to images and labels. A Gleason 2019 label is the directory of all raters."""
    if (directory / _GLEASON_IMAGES).is_dir():
        images = _index_files(directory / _GLEASON_IMAGES)
        mapped = {key for maps in find_rater_maps(directory, ()) for key in maps}
        images = {key: path for key, path in images.items() if key in mapped}
        labels = dict.fromkeys(images, directory)
    elif (directory / "images").is_dir():
        images = _index_files(directory / "images")
        names = _LABEL_DIRECTORIES[::-1] if by_class else (*_LABEL_DIRECTORIES, POINTS_DIRECTORY)
        labels = next(filter(None, (_index_files(directory / name) for name in names)), {})
        if not labels and by_class and (directory / INDEX_FILE).is_file():
            labels = dict.fromkeys(images, directory / INDEX_FILE)
    else:
        files = [path for path in sorted(directory.glob("[!.]*")) if path.is_file()]
        labels = {get_stem(p): p for p in files if p.name.lower().endswith(OUTLINE_SUFFIXES)}
        images = {p.stem: p for p in files if p.stem in labels and p != labels[p.stem]}
    if not images or not labels:
        raise InvalidFileError(
            f"Found no labelled images in {directory}. Expected "
            "images/ beside instances/, labels/ or "
            "classes/; slides beside their .xml or .geojson files; or Gleason 2019's layout.",
            directory,
        )
    return images, labels


def group_sequences(
    images: dict[str, Path], sequences: Sequence[str]
) -> tuple[dict[str, Path], dict[str, dict[str, Path]]]:
    """Of files named ID_SEQUENCE: each id's image of `sequences[0]`, and its other sequences."""
    by_suffix = {f"_{name.casefold()}": name for name in sequences}
    grouped: dict[str, dict[str, Path]] = {}
    for key, path in images.items():
        suffix = next((each for each in by_suffix if key.casefold().endswith(each)), "")
        name = by_suffix.get(suffix, sequences[0])
        grouped.setdefault(key[: len(key) - len(suffix)], {})[name] = path
    first = {
        key: sequence_paths.pop(sequences[0])
        for key, sequence_paths in grouped.items()
        if sequences[0] in sequence_paths
    }
    return first, grouped


def list_unlabelled_images(directory: Path) -> dict[str, Path]:
    """By id: the files of `directory`/images, or else of `directory` itself."""
    images = _index_files(directory / "images") or _index_files(directory)
    images = {key: path for key, path in images.items() if path.name != INDEX_FILE}
    if not images:
        raise InvalidFileError(f"Found no images in {directory}.", directory)
    return images


def find_ignore_masks(directory: Path) -> dict[str, Path]:
    """Map ids to ignore masks, where present. Non-zero values mark unreviewed pixels."""
    return _index_files(directory / IGNORE_DIRECTORY)


def find_exported_datasets(directory: Path) -> list[Path]:
    """List exported data sets: `directory` itself, or its subdirectories."""
    provenance_paths = [*directory.glob(PROVENANCE_FILE)] or sorted(
        directory.glob(f"[!.]*/{PROVENANCE_FILE}")
    )
    return [path.parent for path in provenance_paths]


def resolve_single_dataset(directory: Path) -> Path:
    """Resolve an export that contains exactly one data set to that set's directory."""
    sets = find_exported_datasets(directory) or [directory]
    if len(sets) > 1:
        names = ", ".join(each.name for each in sets)
        raise DelineoError(
            f"{directory} holds several data sets. Give the directory of one: {names}."
        )
    return sets[0]


def infer_patient(key: str, label: Path) -> str:
    """Infer the patient without an index: the image id, or the slide id for Gleason 2019."""
    return key.partition("_core")[0] if label.is_dir() else key


def find_rater_maps(directory: Path, raters: tuple[str, ...]) -> list[dict[str, Path]]:
    """Each rater's maps by core: those named, in that order, or else all."""
    directories = [directory / name for name in raters] or sorted(directory.glob("Maps*_T"))
    if missing := [each.name for each in directories if not each.is_dir()]:
        raise DelineoError(f"There is no rater's directory '{missing[0]}' in {directory}.")
    return [
        {key.removesuffix(_GLEASON_MAP_ENDING): path for key, path in _index_files(each).items()}
        for each in directories
    ]


def _index_files(directory: Path) -> dict[str, Path]:
    paths = (path for path in sorted(directory.glob("[!.]*")) if path.name != "Thumbs.db")
    return {get_stem(p).removesuffix(".seg"): p for p in paths}

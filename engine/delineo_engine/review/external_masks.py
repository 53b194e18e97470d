"""Import of a mask from another tool as a rater's version."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from delineo_engine.algorithms.consensus.class_names import is_ignored_class, is_unnamed
from delineo_engine.core.errors import ArgumentError
from delineo_engine.core.label_class import LabelKind
from delineo_engine.core.provenance import combine_provenance
from delineo_engine.core.slides.labels import SlideLabels
from delineo_engine.core.volumes.segment import Segment
from delineo_engine.editing.exchange import add_labels, read_labels
from delineo_engine.io.files import compute_fingerprint
from delineo_engine.io.images.opening import Image
from delineo_engine.storage.annotations import create_annotation
from delineo_engine.storage.legacy_images import resolve_image
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from delineo_engine.storage.slide_annotation import SlideAnnotation
from delineo_engine.storage.versions import format_current_time
from delineo_engine.storage.volume_annotation import VolumeAnnotation


class _SlideMask:
    kind: LabelKind = "region"

    def __init__(self, labels: SlideLabels) -> None:
        self._labels = labels
        self.class_names = list(dict.fromkeys(each.name for each in labels.classes.values()))
        self.has_unreviewed_output = labels.provenance.has_unreviewed_output

    def store_labels(self, annotation: SlideAnnotation, names: Mapping[str, str]) -> None:
        classes = {
            class_id: replace(each, name=names.get(each.name, each.name))
            for class_id, each in self._labels.classes.items()
        }
        add_labels(annotation, replace(self._labels, classes=classes))
        annotation.marks["nucleus"] = annotation.marks["region"] = annotation.whole_area
        annotation.nuclei.accept_area(annotation.whole_area)
        annotation.shapes.accept_area(annotation.whole_area)


class _VolumeMask:
    kind: LabelKind = "volume"

    def __init__(self, segments: list[Segment]) -> None:
        self._segments = segments
        self.class_names = list(dict.fromkeys(each.name for each in segments))
        self.has_unreviewed_output = any(s.provenance.has_unreviewed_output for s in segments)

    def store_labels(self, annotation: VolumeAnnotation, names: Mapping[str, str]) -> None:
        """Segments that `names` maps to one class are joined."""
        groups: dict[str, list[Segment]] = {}
        for each in self._segments:
            groups.setdefault(names.get(each.name, each.name).strip().casefold(), []).append(each)
        segments = [
            replace(
                Segment.from_blocks(
                    names.get(s[0].name, s[0].name), s[0].colour, [p.block for p in s]
                ),
                provenance=combine_provenance(p.provenance for p in s),
            )
            for s in groups.values()
        ]
        add_labels(annotation, segments)


def _read_mask(image: Image, path: Path) -> tuple[_SlideMask | _VolumeMask, list[str]]:
    labels, warnings = read_labels(image, path)
    return _SlideMask(labels) if isinstance(labels, SlideLabels) else _VolumeMask(labels), warnings


class ExternalMask:
    def __init__(self, image: Image, path: Path) -> None:
        """Read the mask at `path`, and align it to `image` by its geometry."""
        self._image, self.path = image, path
        self._mask, self.warnings = _read_mask(image, path)
        self.kind, self.has_unreviewed_output = self._mask.kind, self._mask.has_unreviewed_output

    @property
    def unnamed_classes(self) -> list[str]:
        """Classes such as 'Label 3'. One tool's 3 need not be another's, so each needs a name."""
        return [name for name in self._mask.class_names if is_unnamed(name)]

    def add_as_version(
        self,
        project: Project,
        rater_name: str,
        names: Mapping[str, str],
        *,
        is_reviewed: bool = False,
    ) -> bool:
        """`names` is keyed by value or old name. False if this very mask is already there.

        `is_reviewed` states that the rater reviewed a file that is marked as unreviewed.
        """
        if (resolved := resolve_image(project, self._image)) is not self._image:
            self._image, self._mask = resolved, _read_mask(resolved, self.path)[0]
        if self.has_unreviewed_output and not is_reviewed:
            raise ArgumentError(
                f"{self.path.name} is marked as model output that nobody has reviewed. "
                f"It counts as {rater_name}'s work only if they reviewed it.",
                "reviewed",
                True,
            )
        renamed = {
            old: new
            for old in self._mask.class_names
            for key, new in names.items()
            if is_ignored_class(key, old) and new.strip()
        }
        if unmapped_names := [name for name in self.unnamed_classes if name not in renamed]:
            raise ArgumentError(
                f"{self.path.name} does not say what {', '.join(unmapped_names)} stands for.",
                "name",
                f"{unmapped_names[0].split()[-1]}=Tumour",
            )
        token = hashlib.sha256(f"{compute_fingerprint(self.path)} {renamed}".encode()).hexdigest()[
            :32
        ]
        with project.database.open_transaction():
            case, rater = (
                project.add_case(self._image),
                project.raters.get_or_create_rater(rater_name),
            )
            if project.versions.has_version(case.id, rater, token):
                return False
            with project.versions.import_version(
                case.id, rater, token, format_current_time()
            ) as history:
                annotation = create_annotation(project, self._image, history)
                self._mask.store_labels(annotation, renamed)  # type: ignore[arg-type]
                annotation.runs.set_verdict(Verdict.ACCEPTED)
        return True

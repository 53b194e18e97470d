"""The images that are linked to a case's primary image.

Each linked image is also the primary image of its own case, so links are symmetric. They are
stored as one row for each member of a group, with its transform into the group's coordinates.
"""

import hashlib
import json
import secrets
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from delineo_engine.core.arrays import Array
from delineo_engine.core.errors import GeometryError, InvalidStateError
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.sibling_names import parse_sibling_name
from delineo_engine.storage.case import Case
from delineo_engine.storage.database import Database

if TYPE_CHECKING:
    from delineo_engine.io.images.opening import Image


class LinkRole(StrEnum):
    SEQUENCE = "sequence"
    """A volume of the same study: an MR sequence, a contrast phase, or the PET of a CT."""
    OTHER_STUDY = "other study"
    """A volume of another study of the patient. Never a model's input."""
    PART = "part"
    SERIAL_SECTION = "serial section"


@dataclass(frozen=True, eq=False)
class LinkedImage:
    case: Case
    """The case whose primary image it is."""
    role: LinkRole
    sequence: str
    """`SiblingName.sequence`, or a DICOM series' description. Empty where unknown."""
    linked_to_primary: Array | None
    """4 x 4 in LPS mm for volumes, 3 x 3 in level-0 pixels for slides. None is the identity."""

    def transform_volume(self, volume: Volume) -> Volume:
        """Return the linked `volume` in the primary image's patient coordinates."""
        if self.linked_to_primary is None or (geometry := volume.geometry) is None:
            return volume
        rotation, translation = self.linked_to_primary[:3, :3], self.linked_to_primary[:3, 3]
        geometry = replace(
            geometry,
            x_lps=rotation @ geometry.x_lps,
            y_lps=rotation @ geometry.y_lps,
            positions_lps=geometry.positions_lps @ rotation.T + translation,
        )
        return replace(volume, geometry=geometry, spaces=())


class ImageLinks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def update_automatic_link(self, case: Case, image: "Image") -> None:
        """Put `case` in the group that its headers or file name imply, unless linked by hand."""
        self._database.execute(
            "DELETE FROM image_links WHERE case_id = ? AND NOT is_manual", (case.id,)
        )
        if isinstance(image, Volume) and (membership := _find_group(case, image)):
            self._database.execute(
                "INSERT OR IGNORE INTO image_links (case_id, role, group_key, sequence) "
                "VALUES (?, ?, ?, ?)",
                (case.id, LinkRole.SEQUENCE, *membership),
            )

    def link_image(
        self, primary: Case, linked: Case, role: LinkRole, linked_to_primary: Array | None = None
    ) -> None:
        """Move `linked` into the group of `primary`. A volume's transform must be rigid."""
        _validate_link(primary, linked, role, linked_to_primary)
        with self._database.open_transaction():
            self._database.execute(
                "INSERT OR IGNORE INTO image_links (case_id, group_key, role, is_manual) "
                "VALUES (?, ?, ?, 1)",
                (primary.id, secrets.token_hex(16), role),
            )
            query = "SELECT group_key, transform FROM image_links WHERE case_id = ?"
            group_key, primary_to_group = self._database.execute(query, (primary.id,))[0]
            matrix = _multiply_matrices(_parse_matrix(primary_to_group), linked_to_primary)
            self._database.execute(
                "INSERT INTO image_links (case_id, group_key, role, transform, is_manual) "
                "VALUES (?1, ?2, ?3, ?4, 1) ON CONFLICT (case_id) "
                "DO UPDATE SET group_key = ?2, role = ?3, transform = ?4, is_manual = 1",
                (
                    linked.id,
                    group_key,
                    role,
                    None if matrix is None else json.dumps(matrix.tolist()),
                ),
            )

    def list_links(self, primary: Case, cases: list[Case]) -> list[LinkedImage]:
        """Return those of `cases` that are linked to `primary`, in their order."""
        rows = self._database.execute(
            "SELECT case_id, role, sequence, transform FROM image_links "
            "WHERE group_key = (SELECT group_key FROM image_links WHERE case_id = ?)",
            (primary.id,),
        )
        members = {row[0]: row for row in rows if row[0] not in self._database.damaged_case_ids}
        if (primary_row := members.pop(primary.id, None)) is None:
            return []
        primary_to_group = _parse_matrix(primary_row[3])
        group_to_primary = None if primary_to_group is None else np.linalg.inv(primary_to_group)
        links = []
        for case in cases:
            assigned_patients = {primary.assigned_patient, case.assigned_patient} - {None}
            if case.id in members and len(assigned_patients) < 2:
                _, role, sequence, transform = members[case.id]
                if primary.kind == "volume" and _are_different_studies(primary, case):
                    role = LinkRole.OTHER_STUDY
                matrix = _multiply_matrices(group_to_primary, _parse_matrix(transform))
                links.append(LinkedImage(case, LinkRole(role), sequence, matrix))
        return links


def _find_group(case: Case, volume: Volume) -> tuple[str, str] | None:
    """Return the group key and the sequence name. The migration builds the same key for DICOM."""
    if case.frame and case.study_record:
        return f"{case.study_record.patient.id}/{case.frame}", volume.metadata.series_description
    geometry, name = volume.geometry, parse_sibling_name(volume.source)
    if case.study_record or name is None or geometry is None:
        return None
    # These formats state no frame of reference, so only an equal grid shows shared coordinates.
    axes = np.array([geometry.x_lps, geometry.y_lps, (*geometry.pixel_xy_mm, 0)])
    grid = np.rint(np.vstack([axes, geometry.positions_lps]) * 100).astype(int).tolist()
    identity = [str(volume.source.absolute().parent), name.stem, volume.shape, grid]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32], name.sequence


def _are_different_studies(first: Case, second: Case) -> bool:
    if not (first.study_record and second.study_record):
        return False
    if first.study_record.uid and second.study_record.uid:
        return first.study_record.uid != second.study_record.uid
    return first.study != second.study


def _validate_link(primary: Case, linked: Case, role: LinkRole, matrix: Array | None) -> None:
    is_volume_role = role in (LinkRole.SEQUENCE, LinkRole.OTHER_STUDY)
    kind, size = ("volume", 4) if is_volume_role else ("slide", 3)
    if primary.id == linked.id or {primary.kind, linked.kind} != {kind}:
        raise InvalidStateError(f"The role '{role}' links two different {kind}s.")
    patients = {primary.patient_record, linked.patient_record} - {None}
    if len(patients) > 1:
        raise InvalidStateError(
            "The images belong to different patients, so they cannot be linked."
        )
    if matrix is None:
        return
    if not (
        matrix.shape == (size, size)
        and np.isfinite(matrix).all()
        and np.allclose(matrix[-1], np.eye(size)[-1])
        and np.linalg.matrix_rank(matrix) == size
    ):
        raise GeometryError(f"linked_to_primary must be an invertible {size} x {size} affine.")
    linear = matrix[:-1, :-1]
    if is_volume_role and not np.allclose(linear @ linear.T, np.eye(3), atol=1e-5):
        raise GeometryError("linked_to_primary scales or shears the volume. It must be rigid.")


def _parse_matrix(text: str | None) -> Array | None:
    return None if text is None else np.array(json.loads(text), float)


def _multiply_matrices(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first @ second

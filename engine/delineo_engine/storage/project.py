"""A project: a directory that stores cases and annotations, and references images by path."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Self, cast

from delineo_engine.core.errors import DelineoError, InvalidFileError, InvalidStateError
from delineo_engine.core.names import normalize_name
from delineo_engine.core.volumes.volume import Volume
from delineo_engine.io.images.opening import Image, open_images
from delineo_engine.storage.calibration import apply_calibration
from delineo_engine.storage.case import Case as Case
from delineo_engine.storage.connection import DamagedProjectError
from delineo_engine.storage.database import Database
from delineo_engine.storage.history import History, format_step_layer
from delineo_engine.storage.image_identity import ImageIdentities, strip_variant
from delineo_engine.storage.image_links import ImageLinks, LinkedImage
from delineo_engine.storage.label_sets import LabelSets
from delineo_engine.storage.legacy_images import open_legacy_case, relink_legacy_case
from delineo_engine.storage.marks import MARKS_LAYER
from delineo_engine.storage.patient_records import Patient, PatientRecords, create_study
from delineo_engine.storage.raters import CONSENSUS, Rater, Raters
from delineo_engine.storage.runs import NEGATIVE_VERDICTS, RUNS_LAYER, VERDICT_LAYER, Runs
from delineo_engine.storage.versions import Versions

DAMAGED = "damaged"
"""The status of a case whose stored data fails a checksum."""

# The digest prevents the status 'new' for a case whose chunks are unreadable through damage.
_STATUS_SQL = f"""coalesce(
    (SELECT iif(checksum IS chunk_checksum(annotation, layer, '', CAST(data AS BLOB)),
        CAST(data AS TEXT), '{DAMAGED}')
        FROM chunks WHERE annotation = annotations.id AND layer = '{VERDICT_LAYER}'),
    (SELECT 'in progress' FROM digests WHERE name = 'chunks' AND scope = annotations.id AND digest),
    (SELECT 'in progress' FROM chunks WHERE annotation = annotations.id LIMIT 1), 'new')"""
_CASES_SQL = f"""
SELECT cases.id, fingerprint, kind, path, name, frame, mpp, {_STATUS_SQL},
assigned.id, assigned.key,
    studies.id, stated.id, stated.key, uid, date, description
FROM cases LEFT JOIN annotations ON case_id = cases.id AND rater = ?1 AND token = ''
    LEFT JOIN patients AS assigned ON assigned.id = cases.patient_id
    LEFT JOIN studies ON studies.id = study_id
    LEFT JOIN patients AS stated ON stated.id = studies.patient_id
"""
_QUEUE_SQL = "SELECT case_id FROM queues WHERE rater = ?1"
_WORKLIST_SQL = (
    f"{_CASES_SQL} WHERE listed AND (cases.id IN ({_QUEUE_SQL}) OR NOT EXISTS ({_QUEUE_SQL}))"
)


class Project:
    def __init__(self, directory: Path | None) -> None:
        """Open or create the project. Without a directory, it is temporary."""
        self.directory = directory
        self.database = Database(directory)
        self.label_sets = LabelSets(self.database)
        self.identities = ImageIdentities(self.database)
        self.links, self._patients = ImageLinks(self.database), PatientRecords(self.database)
        self._mpp_overrides: dict[int, float] = {}
        self.raters, self.versions = Raters(self.database), Versions(self.database)
        self.rater = self.raters.get_last_used()
        """The current rater, whose annotations are displayed and edited."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if error is None or isinstance(error, DelineoError):
                self.identities.wait_for_hashing()
        finally:
            self.database.close()

    def switch_rater(self, rater: Rater) -> None:
        """Set the current rater, and persist the choice unless it is CONSENSUS."""
        if rater != CONSENSUS:
            self.raters.set_last_used(rater)
        self.rater = rater

    def list_cases(self, rater: Rater | None = None) -> list[Case]:
        """Return the worklist of `rater`, which defaults to the current rater."""
        return self._query_cases(f"{_WORKLIST_SQL} ORDER BY cases.id", rater=rater)

    def list_all_cases(self) -> list[Case]:
        """Return every listed case, regardless of raters' queues."""
        return self._query_cases(f"{_CASES_SQL} WHERE listed ORDER BY cases.id")

    def find_case(self, fingerprint: str) -> Case | None:
        return next(
            iter(self._query_cases(f"{_CASES_SQL} WHERE fingerprint = ?2", fingerprint)), None
        )

    def find_case_for_image(self, image: Image) -> Case | None:
        """Return the case of `image`. All its files are hashed if their stamps changed."""
        return self.find_case(self.identities.resolve_fingerprint(image))

    def add_case(self, image: Image) -> Case:
        """Return the case of `image`, matched by fingerprint, and create it if absent.

        A pixel size override on `image` applies to the case for this object's lifetime.
        """
        kind, mpp = ("volume", None) if isinstance(image, Volume) else ("slide", image.user_mpp)
        fingerprint, name = self.identities.resolve_fingerprint(image), _format_case_name(image)
        with self.database.open_transaction():
            previous = self.find_case(fingerprint)
            study_id, frame = None, ""
            if isinstance(image, Volume):
                study_id = self._patients.add_study(image.metadata)
                frame = image.metadata.frame_of_reference_uid if image.geometry and study_id else ""
            self.database.execute(
                "INSERT INTO cases (fingerprint, kind, path, name, study_id, frame) "
                "VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (fingerprint) "
                "DO UPDATE SET path = ?3, listed = 1, name = ?4, study_id = ?5, frame = ?6",
                (fingerprint, kind, str(image.source.absolute()), name, study_id, frame),
            )
            if previous and previous.study_record and previous.study_record.id != study_id:
                self._patients.delete_unreferenced()
            case = self.find_case(fingerprint)
            assert case is not None
            self.links.update_automatic_link(case, image)
            relink_legacy_case(self, image)
            if previous is None:
                self.identities.record_new_case(case.id, fingerprint, image)
        if mpp is not None:
            self._mpp_overrides[case.id] = mpp
        return case

    def set_calibration(self, case: Case, mpp: float | None) -> Case:
        """Store a slide's microns per pixel. None returns to what its file states."""
        from delineo_engine.core.slides.slide import PLAUSIBLE_MPP_RANGE

        if case.kind != "slide":
            raise InvalidStateError("A pixel size can be set for a slide, and this is a volume.")
        if mpp is not None and not PLAUSIBLE_MPP_RANGE[0] <= mpp <= PLAUSIBLE_MPP_RANGE[1]:
            self.open_image(case)[0].with_mpp(mpp)  # Grey and fluorescence have wider ranges.
        self.database.execute("UPDATE cases SET mpp = ? WHERE id = ?", (mpp, case.id))
        self._mpp_overrides.pop(case.id, None)
        return replace(case, mpp=mpp)

    def bind_image[Kind: Image](self, case: Case, image: Kind) -> Kind:
        """Return `image` with the fingerprint and the pixel size of its `case`."""
        bound: Image = image
        if image.fingerprint != case.fingerprint:
            bound = replace(bound, fingerprint=case.fingerprint)
        if not isinstance(bound, Volume) and bound.user_mpp is None:
            stored = self.database.fetch_value("SELECT mpp FROM cases WHERE id = ?", (case.id,))
            bound = apply_calibration(bound.with_mpp(self._mpp_overrides.get(case.id)), stored)
        return cast("Kind", bound)

    def add_placeholder_case(
        self, fingerprint: str, kind: str, path: Path, mpp: float | None
    ) -> Case:
        """Add a case without its image. `add_case` later fills in the path and metadata."""
        self.database.execute(
            "INSERT INTO cases (fingerprint, kind, path, mpp, name, frame) "
            "VALUES (?, ?, ?, ?, ?, '') ON CONFLICT (fingerprint) "
            "DO UPDATE SET mpp = coalesce(excluded.mpp, mpp), listed = 1",
            (fingerprint, kind, str(path.absolute()), mpp, path.name),
        )
        case = self.find_case(fingerprint)
        assert case is not None
        return case

    def set_patient_key(self, case: Case, key: str) -> None:
        """Assign the patient with `key`. An empty key returns to the one that the file states."""
        with self.database.open_transaction():
            patient_id = self._patients.add_patient(key) if (key := normalize_name(key)) else None
            query = "SELECT patient_id FROM cases WHERE id = ?"
            previous_id = self.database.fetch_value(query, (case.id,))
            query = "UPDATE cases SET patient_id = ? WHERE id = ?"
            self.database.execute(query, (patient_id, case.id))
            if previous_id not in (None, patient_id):
                self._patients.delete_unreferenced()

    def list_linked_images(self, case: Case) -> list[LinkedImage]:
        """The case's other images that are on any rater's worklist, oldest first."""
        group = "SELECT group_key FROM image_links WHERE case_id = ?2"
        members = f"SELECT case_id FROM image_links WHERE group_key = ({group})"
        query = f"{_CASES_SQL} WHERE listed AND cases.id IN ({members}) ORDER BY cases.id"
        return self.links.list_links(case, self._query_cases(query, case.id))

    def unlist_case(self, case: Case) -> None:
        """Remove `case` from the worklist. Adding its image again restores its annotations."""
        self.database.execute("UPDATE cases SET listed = 0 WHERE id = ?", (case.id,))

    def open_image(self, case: Case) -> tuple[Image, list[Image]]:
        """Return the case's image, and all images at its path."""
        self.database.require_intact_case(case.id)
        advice = "Open it from where it is now, and your work on it comes back."
        if not Path(case.path).exists():
            raise InvalidFileError(
                f"The image is no longer at {case.path}. {advice}", Path(case.path)
            )
        images, _ = open_images(Path(case.path), keep_open=True)
        for image in images:
            if self._is_image_of(case, image):
                return self.bind_image(case, image), images
        if (legacy := open_legacy_case(case, images)) and self._is_image_of(case, legacy):
            return self.bind_image(case, legacy), images
        raise InvalidFileError(
            f"Another image has taken this one's place at {case.path}. {advice}", Path(case.path)
        )

    def create_image_opener(
        self, series: dict[str, Volume] | None = None
    ) -> Callable[[Case], Image]:
        """Return a function that opens a case's image, caching scanned volumes in `series`."""
        series = {} if series is None else series

        def image_of(case: Case) -> Image:
            cached = series.get(strip_variant(case.fingerprint))
            if cached and Path(case.path).exists() and self._is_image_of(case, cached):
                return self.bind_image(case, cached)
            image, scanned_images = self.open_image(case)
            series.update(
                {each.fingerprint: each for each in scanned_images if isinstance(each, Volume)}
            )
            return image

        return image_of

    def open_history(self, case: Case, rater: Rater | None = None) -> History:
        """Open the history of `rater`, by default the current one. The caller closes it."""
        rater = rater or self.rater
        if (annotation_id := self._find_working_annotation_id(case, rater)) is None:
            with self.database.open_transaction():
                annotation_id = self._find_working_annotation_id(
                    case, rater
                ) or self._create_working_annotation(case, rater)
        self.identities.start_hashing(case.id)
        return History(self.database, annotation_id, rater.name)

    def has_review(self, history: History) -> bool:
        """Return whether `history` has an approving verdict, or no verdict and a reviewed area."""
        if verdict := Runs(history).get_verdict():
            return verdict not in NEGATIVE_VERDICTS
        return any(key != "ambiguous" for key in history.list_keys(MARKS_LAYER))

    def list_unsubmitted_raters(self, case: Case) -> list[Rater]:
        """Return the raters whose reviewed working annotation is not their latest version."""
        raters = []
        for rater in self.raters.list_raters():
            if (annotation_id := self._find_working_annotation_id(case, rater)) is None:
                continue
            with History(self.database, annotation_id) as history:
                is_submitted = self.versions.is_submitted(case.id, rater, history)
                if not is_submitted and self.has_review(history):
                    raters.append(rater)
        return raters

    def has_unaccepted_consensus(self, case: Case) -> bool:
        """Return whether the consensus has reviewed areas, copied by a merge, but no verdict."""
        if (annotation_id := self._find_working_annotation_id(case, CONSENSUS)) is None:
            return False
        with History(self.database, annotation_id) as history:
            return Runs(history).get_verdict() is None and self.has_review(history)

    def open_ground_truth(self, case: Case) -> History | None:
        """Open the consensus, or else the most senior rater's reviewed work. The caller closes it.

        Return None if no annotation is reviewed, if a flagged or rejected one takes precedence, or
        if the consensus is not accepted.
        """
        if self.has_unaccepted_consensus(case):
            return None
        submitted = {each.rater.id: each.id for each in self.versions.list_latest(case.id)}
        for rater in (CONSENSUS, *self.raters.list_raters()):
            for annotation_id in filter(
                None, (self._find_working_annotation_id(case, rater), submitted.get(rater.id))
            ):
                with History(self.database, annotation_id) as history:
                    if Runs(history).get_verdict() in NEGATIVE_VERDICTS:
                        return None
                    if self.has_review(history):
                        return History(self.database, annotation_id, rater.name)
        return None

    def get_setting(self, key: str) -> str | None:
        value: str | None = self.database.fetch_value(
            "SELECT value FROM settings WHERE key = ?", (key,)
        )
        return value

    def set_setting(self, key: str, value: str) -> None:
        self.database.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, value))

    def get_view(self, case: Case) -> dict[str, Any]:
        """Return the case's saved view state, or an empty dict."""
        saved = self.database.fetch_value("SELECT view FROM cases WHERE id = ?", (case.id,))
        with suppress(TypeError, ValueError):  # The view is a cache with no checksum.
            return dict(json.loads(saved))
        return {}

    def set_view(self, case: Case, view: dict[str, Any]) -> None:
        self.database.execute("UPDATE cases SET view = ? WHERE id = ?", (json.dumps(view), case.id))

    def find_last_viewed_case(self) -> Case | None:
        viewed_at = "iif(json_valid(view), json_extract(view, '$.at'), NULL)"
        query = f"{_WORKLIST_SQL} ORDER BY {viewed_at} DESC, cases.id LIMIT 1"
        return next(iter(self._query_cases(query)), None)

    def get_thumbnail(self, case: Case) -> bytes | None:
        png: bytes | None = self.database.fetch_value(
            "SELECT thumbnail FROM cases WHERE id = ?", (case.id,)
        )
        return png

    def set_thumbnail(self, case: Case, png: bytes) -> None:
        self.database.execute("UPDATE cases SET thumbnail = ? WHERE id = ?", (png, case.id))

    def _query_cases(self, query: str, *values: object, rater: Rater | None = None) -> list[Case]:
        values = ((rater or self.rater).id, *values)
        try:
            rows = self.database.execute(query, values)
        except DamagedProjectError:  # A corrupt page of chunks must not hide the other cases.
            rows = self.database.execute(query.replace(_STATUS_SQL, "NULL"), values)
            rows = [(*row[:7], self._read_status(row[0], values[0]), *row[8:]) for row in rows]
        damaged_ids = self.database.damaged_case_ids
        return [
            (_create_damaged_case if row[0] in damaged_ids else _create_case)(row) for row in rows
        ]

    def _read_status(self, case_id: int, rater_id: object) -> str:
        query = (
            f"SELECT {_STATUS_SQL} FROM annotations WHERE case_id = ? AND rater = ? AND token = ''"
        )
        try:
            return str(self.database.fetch_value(query, (case_id, rater_id)) or "new")
        except DamagedProjectError:
            return DAMAGED

    def _is_image_of(self, case: Case, image: Image) -> bool:
        return (
            strip_variant(image.fingerprint) == strip_variant(case.fingerprint)
            and self.identities.resolve_fingerprint(image) == case.fingerprint
        )

    def _find_working_annotation_id(self, case: Case, rater: Rater) -> int | None:
        self.database.require_intact_case(case.id)
        query = "SELECT id FROM annotations WHERE case_id = ? AND rater = ? AND token = ''"
        annotation_id: int | None = self.database.fetch_value(query, (case.id, rater.id))
        return annotation_id

    def _create_working_annotation(self, case: Case, rater: Rater) -> int:
        """Create the annotation, and copy the first rater's complete runs unless blinded."""
        query = "SELECT min(id) FROM annotations WHERE case_id = ? AND rater AND token = ''"
        first = self.database.fetch_value(query, (case.id,))
        insert = "INSERT INTO annotations (case_id, rater) VALUES (?, ?) RETURNING id"
        annotation_id: int = self.database.fetch_value(insert, (case.id, rater.id))
        if first is not None and not self.raters.apply_assignment(rater, case.fingerprint).blind:
            with History(self.database, first) as history:
                runs = Runs(history)
                # A model's regions are edited in place, so a copy would show the edits too.
                for run in [
                    r for r in runs.list_runs() if runs.is_complete(r) and not r.is_region_run
                ]:
                    addresses = [
                        (RUNS_LAYER, run.key),
                        *history.list_chunks(format_step_layer(run.id, "*")),
                    ]
                    with History(self.database, annotation_id) as target:
                        target.copy_chunks(history, addresses)
        return annotation_id


def _create_case(row: tuple[Any, ...]) -> Case:
    patient = Patient(*row[8:10]) if row[8] else None
    cells: tuple[Any, ...] = (*row[:8], create_study(*row[10:]) if row[11] else None, patient)
    return Case(*cells)


def _create_damaged_case(row: tuple[Any, ...]) -> Case:
    """Any cell of a damaged row may have the wrong type, and the worklist must still show it."""
    case_id, fingerprint, stored_kind, path, name = row[:5]
    kind = "volume" if stored_kind == "volume" else "slide"
    cells = (case_id, str(fingerprint), kind, str(path or ""), str(name or ""), "", None, DAMAGED)
    return _create_case((*cells, *row[8:]))


def _format_case_name(image: Image) -> str:
    if not isinstance(image, Volume):
        return image.name
    if not image.metadata.series_uid:
        return image.source.name
    name = f"{image.modality or ''} {image.metadata.series_description}".strip()
    return f"{name} ({image.shape[0]})"

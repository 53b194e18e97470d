"""The tables of patients and studies. A record exists only while a case refers to it."""

from dataclasses import dataclass
from datetime import date

from delineo_engine.core.volumes.volume import SeriesMetadata
from delineo_engine.storage.database import Database


@dataclass(frozen=True)
class Patient:
    id: int
    key: str
    """The name and id that a file states, or a code that a user assigned. Unique in a project."""


@dataclass(frozen=True)
class Study:
    id: int
    patient: Patient
    """As the files state it. A case's assigned patient takes precedence."""
    uid: str
    """Empty for a study from project format 1 or 2, until one of its series is added again."""
    date: date | None
    description: str

    @property
    def title(self) -> str:
        return f"{self.date or ''} {self.description}".strip() or "Undated study"


class PatientRecords:
    """Call each method inside the transaction that updates the referring case."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_patient(self, key: str) -> int:
        """Return the id of the patient with `key`, who is inserted if absent."""
        self._database.execute("INSERT OR IGNORE INTO patients (key) VALUES (?)", (key,))
        return int(self._database.fetch_value("SELECT id FROM patients WHERE key = ?", (key,)))

    def add_study(self, labelling: SeriesMetadata) -> int | None:
        """Return the id of a DICOM series' study, which is inserted if absent."""
        if not labelling.series_uid:
            return None
        name = labelling.patient_name.replace("^", " ").strip()
        key = " · ".join(filter(None, (name, labelling.patient_id))) or "Unnamed patient"
        stated_date, description = labelling.study_date, labelling.study_description
        iso_date = "-".join(filter(None, (stated_date[:4], stated_date[4:6], stated_date[6:])))
        if _parse_date(iso_date) is None:
            iso_date, description = "", f"{iso_date} {description}"
        values = (self.add_patient(key), iso_date, description.strip(), labelling.study_uid)
        condition = "WHERE patient_id = ?1 AND date = ?2 AND description = ?3"
        self._database.execute(
            f"UPDATE OR IGNORE studies SET uid = ?4 {condition} AND uid = ''", values
        )
        self._database.execute(
            "INSERT OR IGNORE INTO studies (patient_id, date, description, uid) "
            "VALUES (?, ?, ?, ?)",
            values,
        )
        return int(
            self._database.fetch_value(f"SELECT id FROM studies {condition} AND uid = ?4", values)
        )

    def delete_unreferenced(self) -> None:
        self._database.execute(
            "DELETE FROM studies WHERE id NOT IN (SELECT coalesce(study_id, 0) FROM cases)"
        )
        self._database.execute(
            "DELETE FROM patients WHERE id NOT IN "
            "(SELECT patient_id FROM studies UNION SELECT coalesce(patient_id, 0) FROM cases)"
        )


def create_study(
    study_id: int, patient_id: int, patient_key: str, uid: str, iso_date: str, description: str
) -> Study:
    """From the cells of a study's row and its patient's."""
    return Study(
        study_id, Patient(patient_id, patient_key), uid, _parse_date(iso_date), description
    )


def _parse_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return None

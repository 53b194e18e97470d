"""The project's tables. A new project is built by the same steps that upgrade an old one."""

import sqlite3
from collections.abc import Callable

from delineo_engine.storage.checksums import add_checksums
from delineo_engine.storage.markup_migration import migrate_markups

type MigrationStep = str | Callable[[sqlite3.Connection], None]
"""SQL statements separated by semicolons, or a function that rewrites rows and does not commit."""

_FORMAT_1 = """
CREATE TABLE cases (
    id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL UNIQUE, kind TEXT NOT NULL,
    path TEXT NOT NULL, name TEXT NOT NULL, patient TEXT NOT NULL, study TEXT NOT NULL,
    frame TEXT NOT NULL, mpp REAL, view TEXT, thumbnail BLOB, listed INTEGER NOT NULL DEFAULT 1);
CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, name TEXT NOT NULL,
    colour TEXT NOT NULL, locked INTEGER NOT NULL DEFAULT 0, used INTEGER NOT NULL DEFAULT 0);
CREATE TABLE annotations (
    id INTEGER PRIMARY KEY, case_id INTEGER NOT NULL UNIQUE REFERENCES cases, author TEXT NOT NULL);
CREATE TABLE chunks (
    annotation INTEGER NOT NULL REFERENCES annotations, layer TEXT NOT NULL, key TEXT NOT NULL,
    data BLOB NOT NULL, PRIMARY KEY (annotation, layer, key));
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT, annotation INTEGER NOT NULL REFERENCES annotations,
    label TEXT NOT NULL, undone INTEGER NOT NULL DEFAULT 0, at TEXT DEFAULT CURRENT_TIMESTAMP);
CREATE INDEX steps_in_order ON steps (annotation, undone, id);
CREATE TABLE swaps (
    step INTEGER NOT NULL REFERENCES steps ON DELETE CASCADE, layer TEXT NOT NULL,
    key TEXT NOT NULL, data BLOB, PRIMARY KEY (step, layer, key));
INSERT INTO classes (kind, name, colour) VALUES
    ('nucleus', 'Nucleus', '#00e6a0'), ('region', 'Tumour', '#ffd500'),
    ('region', 'Stroma', '#00c8ff'), ('region', 'Necrosis', '#e05500'),
    ('volume', 'Tumour', '#ffd500'), ('volume', 'Liver', '#00c8ff')
"""

# Format 1 showed every login the same annotations, so they all go to the first author.
_FORMAT_2 = """
CREATE TABLE raters (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, seniority REAL NOT NULL DEFAULT 0,
    blind INTEGER NOT NULL DEFAULT 0, class_ids TEXT NOT NULL DEFAULT '[]');
INSERT INTO raters (id, name) VALUES (0, 'Consensus');
INSERT INTO raters (id, name) SELECT 1, author FROM annotations ORDER BY id LIMIT 1;
CREATE TABLE queues (
    rater INTEGER NOT NULL REFERENCES raters, case_id INTEGER NOT NULL REFERENCES cases,
    PRIMARY KEY (rater, case_id));
CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE rated (
    id INTEGER PRIMARY KEY, case_id INTEGER NOT NULL REFERENCES cases,
    rater INTEGER NOT NULL REFERENCES raters, token TEXT NOT NULL DEFAULT '',
    submitted_at TEXT, from_step INTEGER, UNIQUE (case_id, rater, token));
INSERT INTO rated (id, case_id, rater) SELECT id, case_id, 1 FROM annotations;
DROP TABLE annotations;
ALTER TABLE rated RENAME TO annotations;
ALTER TABLE cases ADD COLUMN patient_key TEXT NOT NULL DEFAULT ''
"""

# Format 2 had one class list. Each case keeps the classes of its kind, under the ids that chunks
# hold. The defaults (set 0) are the built-in classes, any that was prepared and never used, and at
# least one of each kind. Set -1 has the classes that raters' assignments list.
_LABEL_SETS = """
ALTER TABLE classes RENAME TO project_classes;
CREATE TABLE classes (
    label_set INTEGER NOT NULL, id INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
    colour TEXT NOT NULL, locked INTEGER NOT NULL DEFAULT 0, used INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (label_set, id)) WITHOUT ROWID;
INSERT INTO classes SELECT cases.id, old.id, old.kind, old.name, colour, locked,
    used AND EXISTS (SELECT 1 FROM annotations WHERE case_id = cases.id)
    FROM cases JOIN project_classes AS old ON (old.kind = 'volume') = (cases.kind = 'volume');
INSERT INTO classes SELECT 0, id, kind, name, colour, locked, 0 FROM project_classes
    WHERE id <= 6 OR NOT used OR id IN (SELECT min(id) FROM project_classes GROUP BY kind);
INSERT INTO classes SELECT -1, id, kind, name, colour, 0, 0 FROM project_classes
    WHERE id IN (SELECT value FROM raters, json_each(class_ids));
DROP TABLE project_classes
"""

_IMAGE_CONTENTS = """
CREATE TABLE image_contents (
    case_id INTEGER PRIMARY KEY REFERENCES cases, modification_stamp TEXT NOT NULL,
    status_stamp TEXT NOT NULL, digest TEXT)
"""

# Formats 1 and 2 stored only a step's label.
_STEP_KINDS = """
ALTER TABLE steps ADD COLUMN kind TEXT NOT NULL DEFAULT 'edit';
UPDATE steps SET kind = CASE
    WHEN label GLOB 'run *' OR label GLOB 'continue *' OR label = 'type nuclei' THEN 'run'
    WHEN label = 'import' THEN 'import'
    WHEN label = 'merge raters' THEN 'merge'
    WHEN label IN ('mark accepted', 'mark no lesion', 'mark reviewed') THEN 'review'
    WHEN label GLOB 'mark *' OR label GLOB 'set *' OR label GLOB 'measure as *'
        OR label GLOB '* lesion pairs' OR label IN ('choose the earlier study', 'write comment')
        THEN 'metadata'
    ELSE 'edit' END
"""

# Formats 1 and 2 stored a patient and a study as text in each case, the study led by its date.
_PATIENTS_AND_STUDIES = """
CREATE TABLE patients (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE);
CREATE TABLE studies (
    id INTEGER PRIMARY KEY, patient_id INTEGER NOT NULL REFERENCES patients, date TEXT NOT NULL,
    description TEXT NOT NULL, uid TEXT NOT NULL, UNIQUE (patient_id, date, description, uid));
INSERT INTO patients (key) SELECT patient FROM cases WHERE patient != ''
    UNION SELECT patient_key FROM cases WHERE patient_key != '';
CREATE TEMP TABLE stated (case_id INTEGER PRIMARY KEY, patient_id, date, description);
INSERT INTO stated SELECT cases.id, patients.id, '', iif(study = 'Undated study', '', study)
    FROM cases JOIN patients ON key = patient;
UPDATE stated SET date = substr(description, 1, 10), description = trim(substr(description, 12))
    WHERE date(substr(description, 1, 10), '+0 days') || ' ' = substr(description || ' ', 1, 11)
    AND description NOT GLOB '0000*';
INSERT INTO studies (patient_id, date, description, uid)
    SELECT DISTINCT patient_id, date, description, '' FROM stated;
ALTER TABLE cases ADD COLUMN study_id INTEGER REFERENCES studies;
ALTER TABLE cases ADD COLUMN patient_id INTEGER REFERENCES patients;
UPDATE cases SET patient_id = (SELECT id FROM patients WHERE key = patient_key), study_id = (
    SELECT studies.id FROM stated JOIN studies USING (patient_id, date, description)
    WHERE case_id = cases.id);
DROP TABLE stated;
ALTER TABLE cases DROP COLUMN patient;
ALTER TABLE cases DROP COLUMN study;
ALTER TABLE cases DROP COLUMN patient_key
"""

_IMAGE_LINKS = """
CREATE TABLE image_links (
    case_id INTEGER PRIMARY KEY REFERENCES cases, group_key TEXT NOT NULL, role TEXT NOT NULL,
    sequence TEXT NOT NULL DEFAULT '', transform TEXT, is_manual INTEGER NOT NULL DEFAULT 0);
INSERT INTO image_links (case_id, group_key, role)
    SELECT cases.id, studies.patient_id || '/' || frame, 'sequence'
    FROM cases JOIN studies ON studies.id = study_id WHERE frame != ''
"""

# Formats 1 and 2 had a volume class's category only in the settings of its latest run.
_CLASS_CATEGORIES = """
ALTER TABLE classes ADD COLUMN category TEXT;
ALTER TABLE classes ADD COLUMN parent_id INTEGER;
UPDATE classes SET category = (
    SELECT json_extract(run, '$.settings.kind') FROM (
        SELECT key, iif(json_valid(CAST(data AS TEXT)), CAST(data AS TEXT), NULL) AS run
        FROM annotations JOIN chunks ON annotation = annotations.id AND layer = 'runs'
        WHERE case_id = classes.label_set)
    WHERE json_extract(run, '$.class_id') = classes.id
        AND json_extract(run, '$.settings.kind') IN ('organ', 'lesion')
    ORDER BY CAST(key AS INTEGER) DESC)
    WHERE kind = 'volume'
"""

# Steps run in order, in one transaction, with foreign keys off. A new project runs them too.
# add_checksums stays last, so that no earlier step has to maintain checksums.
_FORMAT_3: tuple[MigrationStep, ...] = (
    _LABEL_SETS,
    _IMAGE_CONTENTS,
    _STEP_KINDS,
    _PATIENTS_AND_STUDIES,
    _IMAGE_LINKS,
    _CLASS_CATEGORIES,
    migrate_markups,
    add_checksums,
)

MIGRATIONS: tuple[tuple[MigrationStep, ...], ...] = ((_FORMAT_1,), (_FORMAT_2,), _FORMAT_3)
"""The steps at index N turn format N into format N + 1. A released format's steps never change."""
FORMAT_VERSION = len(MIGRATIONS)


def migrate_schema(connection: sqlite3.Connection, stored_version: int) -> None:
    """Upgrade from `stored_version` to FORMAT_VERSION, inside the caller's transaction."""
    for steps in MIGRATIONS[stored_version:]:
        for step in steps:
            if isinstance(step, str):
                for statement in step.split(";"):
                    connection.execute(statement)
            else:
                step(connection)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

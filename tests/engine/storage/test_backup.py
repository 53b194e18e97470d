import sqlite3
from contextlib import closing

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.storage import backup, database
from delineo_engine.storage.connection import DATABASE_FILE
from delineo_engine.storage.project import Project
from delineo_engine.storage.runs import Verdict
from released_files import FORMAT_1_COMMIT, LAST_FORMAT_2_COMMIT


def dump_database(directory):
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection:
        return connection.execute("PRAGMA user_version").fetchone(), list(connection.iterdump())


def damage_verdict(directory):
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection, connection:
        connection.execute("UPDATE chunks SET data = x'00' WHERE layer = 'verdict'")


@pytest.mark.parametrize(("commit", "version"), [(FORMAT_1_COMMIT, 1), (LAST_FORMAT_2_COMMIT, 2)])
def test_migration_creates_backup_and_warns_once(copy_released_project, caplog, commit, version):
    directory, _ = copy_released_project(commit)
    expected = dump_database(directory)
    for _ in range(2):
        Project(directory).database.close()
    (backup_directory,) = (directory / "backups").iterdir()
    assert dump_database(backup_directory) == expected
    (message,) = caplog.messages
    assert f"from format {version} to" in message
    assert str(backup_directory) in message


def test_no_migration_runs_without_its_backup(copy_released_project):
    directory, _ = copy_released_project(FORMAT_1_COMMIT)
    expected = dump_database(directory)
    (directory / "backups").write_text("A file where the directory should be.")
    with pytest.raises(DelineoError, match="Earlier work is unchanged"):
        Project(directory)
    assert dump_database(directory) == expected


def test_a_failed_migration_changes_nothing(copy_released_project, monkeypatch):
    directory, _ = copy_released_project(FORMAT_1_COMMIT)
    expected, migrate_schema = dump_database(directory), database.migrate_schema

    def migrate_and_fail(connection, version):
        migrate_schema(connection, version)
        raise KeyboardInterrupt

    monkeypatch.setattr(database, "migrate_schema", migrate_and_fail)
    with pytest.raises(KeyboardInterrupt):
        Project(directory)
    assert dump_database(directory) == expected


def test_backup_and_doctor_migrate_nothing(copy_released_project, delineo, tmp_path):
    directory, _ = copy_released_project(FORMAT_1_COMMIT)
    expected = dump_database(directory)
    result = delineo("doctor", "--project", directory, "--json").json
    assert (result["ok"], result["format_version"]) == (True, 1)
    assert "no checksums" in result["warnings"][0]
    assert delineo("backup", "--project", directory, "-o", tmp_path / "copy").exit_code == 0
    assert dump_database(directory) == dump_database(tmp_path / "copy") == expected


def test_backup_overwrite_requires_flag_and_intact_source(annotation, project, delineo, tmp_path):
    output_directory = tmp_path / "sauvegarde é"
    command = "backup", "--project", project.directory, "--out", output_directory
    assert delineo(*command, "--json").json["cases"] == 1
    annotation.apply_verdict(Verdict.FLAGGED)
    assert "--overwrite" in delineo(*command).error_message
    assert delineo(*command, "--overwrite").exit_code == 0
    expected = dump_database(project.directory)
    assert dump_database(output_directory) == expected
    damage_verdict(project.directory)
    assert "was not replaced" in delineo(*command, "--overwrite").error_message
    assert dump_database(output_directory) == expected
    assert [path.name for path in output_directory.iterdir()] == [DATABASE_FILE]
    outcome = delineo(*command[:-1], tmp_path / "damaged")
    assert (outcome.exit_code, "Damaged: " in outcome.stdout) == (1, True)
    assert (
        "project itself" in delineo(*command[:-1], project.directory, "--overwrite").error_message
    )
    assert (
        "no project" in delineo("backup", "--project", tmp_path, "-o", tmp_path / "x").error_message
    )


def test_backup_terminates_under_concurrent_writes(project, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "_PAGES_PER_STEP", 2)
    project.database.execute("PRAGMA busy_timeout = 0")
    written = []

    def write_setting(done):
        try:
            project.set_setting("counter", str(len(written)))
        except DelineoError:  # The backup has taken its read lock.
            return
        written.append(done)

    result = backup.back_up_project(project.directory, tmp_path / "copy", on_progress=write_setting)
    assert (result.problems, len(written) >= 3) == ([], True)
    with Project(tmp_path / "copy") as copy:
        assert 0 < int(copy.get_setting("counter")) < len(written)

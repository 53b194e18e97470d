import json

import pytest

from delineo_app.cli import main
from tiny_models import write_scans

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("DELINEO_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("data") / "scans")


@pytest.fixture
def command(capsys):
    """Runs `delineo ... --json`: returns the result, or the error line if `fails` is set."""

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        return err.splitlines()[-1] if fails else json.loads(out)

    return run


@pytest.fixture
def recipe_file(tmp_path):
    def as_toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{k}" = {as_toml(v)}' for k, v in value.items()) + "}"
        return (
            f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)
        )

    def write(table):
        path = tmp_path / "recipe.toml"
        path.write_text("\n".join(f"{key} = {as_toml(value)}" for key, value in table.items()))
        return path

    return write

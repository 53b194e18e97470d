import csv

import numpy as np
import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.tables import write_csv


def read_csv_rows(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_numbers_are_unescaped_and_missing_values_are_empty(tmp_path):
    row = [-3, -1.5, np.float32(-0.25), np.int64(-7), np.float64(0.1), None, np.nan, "Müller, µm²"]
    write_csv(tmp_path / "t.csv", "abcdefgh", iter([row]))
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfa,b")
    assert read_csv_rows(tmp_path / "t.csv")[1] == [
        *["-3", "-1.5", "-0.25", "-7", "0.1"],
        *["", "", "Müller, µm²"],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " \r=1", "a;=1+1"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_formula_prefixes_are_escaped(tmp_path, text, delimiter):
    write_csv(tmp_path / "t.csv", [text], [[text]])
    cells = [cell for row in read_csv_rows(tmp_path / "t.csv", delimiter) for cell in row]
    assert cells and not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_failure_leaves_no_file(tmp_path):
    def iter_rows():
        yield [1]
        raise DelineoError("no more")

    with pytest.raises(DelineoError):
        write_csv(tmp_path / "t.csv", ["a"], iter_rows())
    assert not list(tmp_path.iterdir())

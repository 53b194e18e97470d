import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.io.tables import read_number_columns


def read_xy(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return read_number_columns(tmp_path / "a.csv", ("x", "y"))


@pytest.mark.parametrize("text", ["x,y\n1.200,7\n", "x;y\n1,200;7,0\n"])
def test_three_decimals_are_read(tmp_path, text):
    assert read_xy(tmp_path, text) == [[1.2, 7]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('x,y\n"1,200",7\n', "thousands separator"),
        ("x;y\n1.200;7,5\n", "thousands separator"),
        ("x,y\nNaN,7\n", "finite"),
        ("x\n1\n", "no column called 'y'"),
    ],
)
def test_ambiguous_or_absent_number_is_rejected(tmp_path, text, cause):
    with pytest.raises(DelineoError, match=cause):
        read_xy(tmp_path, text)

import pytest

from delineo_engine.core.errors import DelineoError
from delineo_engine.services.agreement import compute_table_agreement


def compare_rows(tmp_path, *rows, header="id,a,b"):
    lines = [header, *(f"{index},{row}" for index, row in enumerate(rows))]
    (tmp_path / "grades.csv").write_text("\n".join(lines))
    (pair,) = compute_table_agreement(tmp_path / "grades.csv").pairs
    return pair


def test_equal_sums_in_different_grade_groups_disagree(tmp_path):
    pair = compare_rows(tmp_path, *["3+4,4+3"] * 5)
    assert (pair.kappa, pair.dice, pair.class_name) == (0, 0, "Grade group")
    header = "id,a_primary,a_secondary,b_primary,b_secondary"
    assert compare_rows(tmp_path, *["3,4,4,3"] * 5, header=header).kappa == 0


def test_notations_of_one_grade_group_agree(tmp_path):
    rows = "3+5,4+4", "4 + 5 = 9,GG5", "benign,0", "6,Gleason 3+3", "ISUP 3,4+3", "ASAP,asap"
    pair = compare_rows(tmp_path, *rows)
    assert (pair.cases, pair.kappa) == (6, 1)


@pytest.mark.parametrize("cell", ["7", "3", "3+4+5", "3+4=8", "2+7", "0+3"])
def test_cell_without_one_grade_group_is_refused(tmp_path, cell):
    with pytest.raises(DelineoError, match=r"column 'b'.*does not give one grade group"):
        compare_rows(tmp_path, f"3+4,{cell}")


@pytest.mark.parametrize("grades", [("1", "2"), ("3+4", "4+4")])
@pytest.mark.parametrize("empty_header, empty_cells", [("b", ""), ("b_primary,b_secondary", "NA,")])
def test_empty_rater_column_is_named_and_other_pairs_remain(
    tmp_path, grades, empty_header, empty_cells
):
    rows = [f"{index},{grade},{empty_cells},{grade}" for index, grade in enumerate(grades)]
    (path := tmp_path / "grades.csv").write_text("\n".join([f"id,a,{empty_header},c", *rows]))
    result = compute_table_agreement(path)
    assert [(each.first, each.second, each.kappa) for each in result.pairs] == [("a", "c", 1)]
    assert result.warnings == ("Column 'b' has no grades, so it is left out.",)


def test_raters_without_a_common_row_are_named(tmp_path):
    (path := tmp_path / "grades.csv").write_text("id,a,b,c\n1,1,,1\n2,,2,2")
    result = compute_table_agreement(path)
    assert len(result.pairs) == 2
    assert result.warnings == ("Columns 'a' and 'b' have no graded row in common.",)


def test_table_without_any_pair_is_refused(tmp_path):
    with pytest.raises(DelineoError, match="no row that two raters have both graded"):
        compare_rows(tmp_path, "1,", "2,")

import pytest

from delineo_engine.cohort.listing import iter_cohort_images
from delineo_engine.core.errors import DelineoError


def test_a_table_without_rows_is_refused(tmp_path):
    (table := tmp_path / "a.csv").write_text("path,patient\n")
    with pytest.raises(DelineoError, match="no rows"):
        list(iter_cohort_images(table, None))

import numpy as np
import pytest

from delineo_engine.clinical.gleason.rules import Score, Specimen, compute_score
from delineo_engine.core.errors import DelineoError
from delineo_engine.core.gleason_patterns import is_benign, is_ungraded_tumour, parse_pattern


def score_areas(fractions, specimen):
    return compute_score(dict(zip((3, 4, 5), fractions, strict=True)), specimen)


@pytest.mark.parametrize(
    ("fractions", "biopsy", "prostatectomy", "tma"),
    [
        ((60, 37, 3), "3+5=8", "3+4=7 with minor 5", "3+4=7"),
        ((60, 30, 10), "3+5=8", "3+5=8", "3+4=7"),
        ((97, 3, 0), "3+4=7", "3+4=7", "3+3=6"),
        ((97, 0, 3), "3+5=8", "3+5=8", "3+5=8"),
        ((96, 3, 1), "3+5=8", "3+4=7 with minor 5", "3+5=8"),
        ((95, 1, 4), "3+5=8", "3+5=8", "3+5=8"),
        ((3, 97, 0), "4+4=8", "4+4=8", "4+4=8"),
        ((0, 97, 3), "4+5=9", "4+5=9", "4+4=8"),
        ((3, 95, 2), "4+5=9", "4+5=9", "4+4=8"),
        ((30, 68, 2), "4+5=9", "4+3=7 with minor 5", "4+3=7"),
        ((30, 10, 60), "5+4=9", "5+3=8", "5+3=8"),
        ((4, 3, 93), "5+5=10", "5+5=10", "5+5=10"),
        ((60, 35, 5), "3+5=8", "3+4=7 with minor 5", "3+4=7"),
        ((60, 34.9, 5.1), "3+5=8", "3+5=8", "3+4=7"),
        ((5, 95, 0), "4+3=7", "4+3=7", "4+3=7"),
        ((4.9, 95.1, 0), "4+4=8", "4+4=8", "4+4=8"),
        ((50, 50, 0), "4+3=7", "4+3=7", "4+3=7"),
        ((100, 0, 0), "3+3=6", "3+3=6", "3+3=6"),
        ((0, 0, 0), "benign", "benign", "benign"),
    ],
)
def test_each_specimen_has_its_rule(fractions, biopsy, prostatectomy, tma):
    for unit in (1, 0.486**2 / 1e6):
        actual = [str(score_areas(np.multiply(fractions, unit), specimen)) for specimen in Specimen]
        assert actual == [biopsy, prostatectomy, tma]


def test_grade_groups():
    pairs = [(3, 3), (3, 4), (4, 3), (4, 4), (3, 5), (5, 3), (4, 5), (5, 4), (5, 5)]
    assert [Score(*pair).grade_group for pair in pairs] == [1, 2, 3, 4, 4, 4, 5, 5, 5]
    assert Score().grade_group is None
    for wrong in ((2, 3), (3, None)):
        with pytest.raises(DelineoError, match="3, 4 or 5"):
            Score(*wrong)


def test_the_rules_are_ordered_and_the_highest_pattern_is_lost_only_on_a_microarray():
    rng = np.random.default_rng(0)
    for fractions in rng.dirichlet([0.4] * 3, 500) * (rng.random((500, 3)) < 0.8):
        if fractions.any():
            biopsy, whole, tma = (score_areas(fractions, specimen) for specimen in Specimen)
            highest = 3 + np.flatnonzero(fractions.round(11))[-1]
            assert biopsy.primary == whole.primary == tma.primary == 3 + fractions.argmax()
            assert biopsy.total >= whole.total
            assert whole.total >= tma.total or whole.minor == 5
            assert highest in (biopsy.primary, biopsy.secondary)
            assert highest in (whole.primary, whole.secondary, whole.minor)
            assert whole.minor is None or (whole.minor == 5 and whole.grade_group in (2, 3))
            assert highest < 5 or min(each.grade_group for each in (biopsy, whole, tma)) > 1


def test_patterns_are_parsed_from_class_names():
    fours = (
        "Gleason 4; gleason_4; Gleason4; GleasonPattern4; Gleason pattern 4; Gleason grade 4; GP4; "
        "G4; g-4; G4C; G4 cribriform; Pattern 4 (fused); Grade 4; 4; 4+4; Gleason 4+4=8; "
        "Gleason IV; Tumor: Gleason 4; Label 4"
    )
    assert {name: parse_pattern(name) for name in fours.split("; ")} == dict.fromkeys(
        fours.split("; "), 4
    )
    for name in ("Gleason 3+4", "4+3", "Grade group 3", "GG3", "ISUP 4", "Gleason 7", "Tumour"):
        assert (name, parse_pattern(name), is_ungraded_tumour(name)) == (name, None, True)
    for name in ("Core 3", "Layer 4", "Label 34", "Annotation 5", "3 mm", "", "Non-tumour"):
        assert (name, parse_pattern(name), is_ungraded_tumour(name)) == (name, None, False)
    assert is_benign("Benign glands")

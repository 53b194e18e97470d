"""Which classes stand for Gleason patterns."""

import re

PATTERNS = (3, 4, 5)
CLASS_NAMES = {pattern: f"Gleason {pattern}" for pattern in PATTERNS}
COLOURS = {3: "#1f75ff", 4: "#d7ff1f", 5: "#b80000"}
"""Clear against H&E and the default classes. Mid, light and dark, for colour-blind readers."""

_WORD = r"(?:gleason|pattern|grade|score|gp|gl|g|p)"
_PREFIX = r"(?:(?:tumou?r|cancer|carcinoma|adenocarcinoma|pca) )?"
_SUBTYPE = r"(?: [a-z]+)*"
_PATTERN = re.compile(
    rf"{_PREFIX}(?:{_WORD} )+([345])(?: \+ \1(?: = \d+)?)?{_SUBTYPE}"
    r"|(?:label )?([345])(?: \+ \2)?"
)
_ROMAN = {"iii": "3", "iv": "4", "v": "5"}
_EXCLUDED_WORDS = re.compile(r"\b(?:group|isup|or|like|mimic|mimicker)\b")
_BENIGN = re.compile(r"\b(?:benign|normal|stroma|healthy|(?:non|not|no) (?:tumou?r|cancer\w*))\b")
_TUMOUR = re.compile(
    r"tumou?r|cancer|carcinoma|malignan|gleason|cribriform"
    r"|\b(?:pattern|grade|isup|gg|gp|gs|pca)\b|\b[345] \+ [345]\b"
)


def parse_pattern(class_name: str) -> int | None:
    """For names such as 'Gleason 4', 'GP4', 'G4 cribriform' or a label image's 'Label 4'.

    'Gleason 3+4' and 'Grade group 3' name no single pattern.
    """
    words = _normalise_name(class_name)
    match = None if _EXCLUDED_WORDS.search(words) else _PATTERN.fullmatch(words)
    return int(match[1] or match[2]) if match else None


def is_benign(class_name: str) -> bool:
    return bool(_BENIGN.search(_normalise_name(class_name)))


def is_ungraded_tumour(class_name: str) -> bool:
    """A class that says tumour without saying which pattern."""
    tumour_match = _TUMOUR.search(_normalise_name(class_name))
    return bool(tumour_match) and not is_benign(class_name) and parse_pattern(class_name) is None


def are_exclusive(class_name: str, other_name: str) -> bool:
    """Whether no tissue can be of both classes: a pattern, and another pattern or benign tissue."""
    pattern, other_pattern = parse_pattern(class_name), parse_pattern(other_name)
    if pattern and other_pattern:
        return pattern != other_pattern
    return bool((pattern and is_benign(other_name)) or (other_pattern and is_benign(class_name)))


def _normalise_name(class_name: str) -> str:
    spaced = re.sub(r"(?<=gleason)(?=[a-z])", " ", class_name.casefold())
    return " ".join(_ROMAN.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+|[+=]", spaced))

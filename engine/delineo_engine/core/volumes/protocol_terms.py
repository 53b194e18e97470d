"""The body parts and MR sequences that DICOM text names. Only whole words match."""

import re
import unicodedata
from typing import Literal, get_args

BodyPart = Literal["head", "neck", "chest", "abdomen", "pelvis", "spine", "limb"]
MrSequence = Literal["T1", "T2", "FLAIR", "STIR", "PD", "DWI", "SWI", "MRA", "field map"]

# DICOM's terms for Body Part Examined, and the words of protocol names in several languages.
_BODY_PART_WORDS: dict[BodyPart, str] = {
    "head": "head headneck brain skull cerebellum cerebral cerebrum cranial cranium circleofwillis "
    "iac orbit pituitary sella kopf gehirn hirn schadel schaedel cerveau crane encephale tete "
    "cerebro craneo cranio encefalo hersenen",
    "neck": "neck headneck neckchest neckchestabdomen neckchestabdpelv larynx pharynx thyroid hals "
    "cuello",
    "chest": "chest thorax lung heart cardiac breast mediastinum chestabdomen chestabdpelvis "
    "neckchest neckchestabdomen neckchestabdpelv torax torace mamma",
    "abdomen": "abdomen abdominal abd abdo abdomenpelvis chestabdomen chestabdpelvis "
    "neckchestabdomen neckchestabdpelv liver hepatic kidney renal pancreas pancreatic spleen "
    "adrenal gallbladder stomach colon bauch oberbauch leber foie higado addome",
    "pelvis": "pelvis pelvic abdomenpelvis chestabdpelvis neckchestabdpelv prostate prostata "
    "bladder rectum uterus cervix ovary buttock gluteal hip becken bassin",
    "spine": "spine spinal cspine tspine lspine sspine ctspine tlspine lsspine lumbar sacrum "
    "wirbelsaule hws bws lws rachis",
    "limb": "extremity limb arm forearm elbow wrist hand finger thumb shoulder humerus humeral leg "
    "thigh femur femoral hip knee calf tibia fibula ankle foot toe knie oberschenkel "
    "unterschenkel schulter genou cuisse epaule rodilla muslo ginocchio",
}
_WHOLE_BODY = re.compile(r"\b(?:(?:whole|total) ?body|wb|cap|tap)\b")
_OTHER_HEADS = re.compile(
    r"\b(femoral|humeral|radial|pancreatic|pancreas) (?:head|neck)\b|\b(?:head|feet|foot) first\b"
)
_SEQUENCE_PATTERNS: dict[MrSequence, str] = {
    "T1": r"\b(?:s?t ?1 ?(?:w|wi|c|ce|gd)?|mp ?rage|f?spgr|bravo|vibe|lava|thrive)\b",
    "T2": r"\b(?:s?t ?2 ?(?:w|wi|fs)?|haste|ssfse)\b",
    "PD": r"\b(?:pdw?|proton density)\b",
    "DWI": r"\b(?:dwi|dti|adc|diff|diffusion)\b",
    "SWI": r"\b(?:swi|swan|t ?2 ?star)\b",
    "MRA": r"\b(?:tof|mra)\b",
    "field map": r"\bfield ?map(?:ping)?\b",
}
_CONTRAST = re.compile(
    r"\b(?:c|ce|gd|gado?|gadolinium|km|mdc|post|contrast|postcontrast|postgad)\b"
)
_NO_CONTRAST = re.compile(r"\b(?:pre|non|no|wo|w o|without|ohne|sans|sin|senza)\b")
_SUBTRACTION = re.compile(r"\bsub(?:tr\w*)?\b")
_FLUID_ATTENUATION = re.compile(r"flair|\bda(?:rk)? ?fl(?:uid)?\b")


def parse_body_parts(text: str) -> set[BodyPart]:
    """Return an empty set if `text` names no known body part."""
    normalized = _OTHER_HEADS.sub(r"\1", _normalize(text))
    if _WHOLE_BODY.search(normalized):
        return set(get_args(BodyPart))
    words = {form for word in normalized.split() for form in (word, word.removesuffix("s"))}
    return {part for part, known in _BODY_PART_WORDS.items() if words.intersection(known.split())}


def parse_sequences(series_description: str) -> set[MrSequence]:
    """Return each sequence that the description may mean. Empty if it names none."""
    text = _normalize(series_description.replace("*", " star "))
    named = {name for name, pattern in _SEQUENCE_PATTERNS.items() if re.search(pattern, text)}
    if _FLUID_ATTENUATION.search(text):
        return {"T1"} if "T1" in named and "T2" not in named else {"FLAIR"}
    if re.search(r"\bstir\b", text):
        return {"STIR"}
    if "T1" not in named and re.search(r"\b(?:tirm?|ir|spcir)\b", text):
        named = named or {"T1"}
        named.update(("FLAIR", "STIR"))  # The inversion time decides which.
    return named


def parse_input_sequence(series_description: str) -> str | None:
    """Return the one MrSequence that the description names, or T1c for T1 after contrast."""
    text, names = _normalize(series_description), parse_sequences(series_description)
    if len(names) != 1 or _SUBTRACTION.search(text):
        return None
    has_contrast = _CONTRAST.search(text) and not _NO_CONTRAST.search(text)
    return "T1c" if has_contrast and names == {"T1"} else names.pop()


def _normalize(text: str) -> str:
    """Lower-case words without accents, split between letters and digits."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    unaccented = "".join(each for each in decomposed if not unicodedata.combining(each))
    return " ".join(re.findall(r"[a-z]+|\d+", unaccented))

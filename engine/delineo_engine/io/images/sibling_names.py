"""File names that mark NIfTI and NRRD files as the sequences of one scan: BraTS and nnU-Net."""

import re
from dataclasses import dataclass
from pathlib import Path

_BRATS_SEQUENCES = {
    "t1": "T1",
    "t1n": "T1",
    "t1c": "T1c",
    "t1ce": "T1c",
    "t1gd": "T1c",
    "t2": "T2",
    "t2w": "T2",
    "t2f": "FLAIR",
    "flair": "FLAIR",
}
_SUFFIX = r"(?P<suffix>\.nii|\.nii\.gz|\.nrrd)"
_BRATS_NAME = re.compile(
    rf"(?:(?P<stem>.+)[_-])?(?P<sequence>{'|'.join(_BRATS_SEQUENCES)}){_SUFFIX}", re.IGNORECASE
)
_NNUNET_NAME = re.compile(rf"(?P<stem>.+)_(?P<channel>000\d){_SUFFIX}", re.IGNORECASE)
_NNUNET_DIRECTORIES = ("imagesTr", "imagesTs")


@dataclass(frozen=True)
class SiblingName:
    stem: str
    """Equal for the files of one scan in one directory."""
    sequence: str
    """T1, T1c, T2 or FLAIR, or nnU-Net's channel such as 0001."""


def parse_sibling_name(path: Path) -> SiblingName | None:
    if match := _BRATS_NAME.fullmatch(path.name):
        return SiblingName(match["stem"] or "", _BRATS_SEQUENCES[match["sequence"].lower()])
    if match := _NNUNET_NAME.fullmatch(path.name):
        # In patient_0001.nii the number is the patient's, so the stem must identify a scan itself.
        stem = match["stem"]
        identifies_scan = stem[-1].isdigit() or path.absolute().parent.name in _NNUNET_DIRECTORIES
        if identifies_scan and path.with_name(f"{stem}_0000{match['suffix']}").exists():
            return SiblingName(stem, match["channel"])
    return None

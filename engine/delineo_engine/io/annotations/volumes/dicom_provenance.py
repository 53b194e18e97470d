"""The provenance of one segment of a DICOM SEG, or one ROI of an RTSTRUCT."""

from dataclasses import replace

from pydicom import Dataset

from delineo_engine.core.provenance import IMPORTED, ModelReference, Provenance, SourceKind, Verdict
from delineo_engine.io.annotations.provenance_fields import (
    decode_provenance,
    encode_provenance,
    parse_summary,
)

_PRIVATE_GROUP, _PRIVATE_CREATOR, _PRIVATE_ELEMENT = 0x0077, "Delineo provenance", 0x01


def get_algorithm_type(provenance: Provenance) -> str:
    if not (provenance.models or provenance.source == SourceKind.PROPOSED):
        return "MANUAL"
    is_automatic = provenance.is_untouched_proposal
    return "AUTOMATIC" if is_automatic else "SEMIAUTOMATIC"


def write_item_provenance(item: Dataset, provenance: Provenance) -> None:
    """As bytes, because a private element of an implicit VR file is read back as bytes."""
    data = encode_provenance(provenance).encode()
    block = item.private_block(_PRIVATE_GROUP, _PRIVATE_CREATOR, create=True)
    block.add_new(_PRIVATE_ELEMENT, "OB", data + b" " * (len(data) % 2))


def read_item_provenance(item: Dataset, dataset: Dataset) -> Provenance:
    """`item` is of the SegmentSequence or the StructureSetROISequence of `dataset`."""
    if _PRIVATE_CREATOR in item.private_creators(_PRIVATE_GROUP):
        block = item.private_block(_PRIVATE_GROUP, _PRIVATE_CREATOR)
        if _PRIVATE_ELEMENT in block:
            return decode_provenance(block[_PRIVATE_ELEMENT].value)
    for keyword in ("ContentDescription", "StructureSetDescription", "SeriesDescription"):
        if provenance := parse_summary(str(dataset.get(keyword) or "")):
            return provenance
    if (item.get("SegmentAlgorithmType") or item.get("ROIGenerationAlgorithm")) != "AUTOMATIC":
        return IMPORTED
    name = item.get("SegmentAlgorithmName") or item.get("ROIGenerationDescription")
    proposal = Provenance.from_model(*([ModelReference(str(name))] if name else []))
    if dataset.get("ApprovalStatus") == "APPROVED":
        return replace(proposal, has_unreviewed_output=False, verdict=Verdict.ACCEPTED)
    return proposal

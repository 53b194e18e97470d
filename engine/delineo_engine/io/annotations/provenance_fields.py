"""Provenance in the headers of annotation files.

A file holds it twice: as JSON, and as a summary that other programs display. The summary is
parsed only where the JSON is absent, as in older files and ones that another program saved.
"""

import json
import re
from dataclasses import replace
from typing import Any

from delineo_engine.core.provenance import (
    DRAWN_BY_HAND,
    IMPORTED,
    MergeReference,
    ModelReference,
    Provenance,
    SourceKind,
    Verdict,
)

_MAX_SUMMARY_LENGTH = 64
"""The maximum length of a DICOM LO value."""
_NOT_REVIEWED = "not reviewed"
_INCOMPLETE_PREFIX = "INCOMPLETE, "
_UNKNOWN_MODEL = "from a file"
_MANUAL_SUMMARIES = {
    SourceKind.DRAWN: "Drawn by hand",
    SourceKind.IMPORTED: "Imported from another file",
}
_MODEL_SUMMARY = re.compile(r"(UNREVIEWED|Reviewed) model output(, edited)?: (.*)")
_MERGE_SUMMARY = re.compile(r"Consensus: (\w+) of (\d+)(, reviewed)?")


def encode_provenance(provenance: Provenance) -> str:
    """Return one line of ASCII JSON."""
    return json.dumps(provenance.to_dict(), separators=(",", ":"))


def decode_provenance(text: str | bytes) -> Provenance:
    return Provenance.from_dict(json.loads(text))


def format_summary(provenance: Provenance) -> str:
    """The review state comes first, because the text is truncated."""
    merge, reviewed = provenance.merge, ", reviewed" * provenance.is_reviewed
    if provenance.has_unreviewed_output or provenance.source == SourceKind.PROPOSED:
        names = ", ".join(dict.fromkeys(model.name for model in provenance.models))
        review = "UNREVIEWED" if provenance.has_unreviewed_output else "Reviewed"
        edited = ", edited" * provenance.is_edited
        summary = f"{review} model output{edited}: {names or _UNKNOWN_MODEL}"
    elif merge:
        summary = f"Consensus: {merge.method} of {merge.rater_count}{reviewed}"
    else:
        summary = _MANUAL_SUMMARIES.get(provenance.source, "Consensus") + reviewed
    return (_INCOMPLETE_PREFIX * (not provenance.is_complete) + summary)[:_MAX_SUMMARY_LENGTH]


def parse_summary(text: str) -> Provenance | None:
    """Return None if `text` is not a result of `format_summary`."""
    if text.startswith(_INCOMPLETE_PREFIX):
        provenance = parse_summary(text.removeprefix(_INCOMPLETE_PREFIX))
        return provenance and replace(provenance, is_complete=False)
    if match := _MODEL_SUMMARY.fullmatch(text):
        is_reviewed, names = match[1] == "Reviewed", match[3].split(", ")
        return Provenance(
            SourceKind.PROPOSED,
            tuple(ModelReference(name) for name in names if name != _UNKNOWN_MODEL),
            is_edited=bool(match[2]),
            has_unreviewed_output=not is_reviewed,
            verdict=Verdict.ACCEPTED if is_reviewed else None,
        )
    verdict = Verdict.ACCEPTED if text.endswith(", reviewed") else None
    if match := _MERGE_SUMMARY.fullmatch(text):
        merge = MergeReference(match[1], int(match[2]))
        return Provenance(SourceKind.MERGED, verdict=verdict, merge=merge)
    for source, summary in _MANUAL_SUMMARIES.items():
        if text.removesuffix(", reviewed") == summary:
            return Provenance(source, verdict=verdict)
    return None


def format_header(provenance: Provenance) -> dict[str, Any]:
    """Return the header fields of a slide's GeoJSON file or label image."""
    fields: dict[str, Any] = {
        "models": [str(model) for model in provenance.models],
        "review": provenance.verdict or _NOT_REVIEWED,
    }
    if names := sorted({model.name for model in provenance.models if model.is_demonstration}):
        fields["demonstration"] = ", ".join(names)
    if not provenance.is_complete:
        fields["unfinished_run"] = True
    if provenance.merge:
        fields |= {"consensus": provenance.merge.method, "raters": provenance.merge.rater_count}
    return fields | {"provenance": provenance.to_dict()}


def parse_header(fields: object) -> Provenance:
    """The inverse of `format_header`. A file without those fields gives IMPORTED."""
    if not isinstance(fields, dict):
        return IMPORTED
    if "provenance" in fields:
        return Provenance.from_dict(fields["provenance"])
    if {"consensus", "raters"} <= fields.keys():
        merge = MergeReference(str(fields["consensus"]), int(fields["raters"]))
        return Provenance(SourceKind.MERGED, merge=merge)
    if not {"models", "review"} <= fields.keys():
        return IMPORTED
    verdict = None if fields["review"] == _NOT_REVIEWED else Verdict(fields["review"])
    if not fields["models"]:
        return replace(DRAWN_BY_HAND, verdict=verdict)
    demonstrations = fields.get("demonstration", "").split(", ")
    models = (parse_model_reference(text) for text in fields["models"])
    return Provenance(
        SourceKind.PROPOSED,
        tuple(replace(model, is_demonstration=model.name in demonstrations) for model in models),
        has_unreviewed_output=verdict != Verdict.ACCEPTED,
        verdict=verdict,
        is_complete=not fields.get("unfinished_run"),
    )


def parse_label_image_header(header: dict[str, Any]) -> Provenance:
    """Parse the header of a label image, whose pixels cannot carry per-object provenance."""
    provenance = parse_header(header)
    if header.get("unreviewed_nuclei") or header.get("unreviewed_regions"):
        return replace(provenance, has_unreviewed_output=True)
    if header.get("delineo") == "regions" and "provenance" not in header:
        return replace(provenance, has_unreviewed_output=False)
    return provenance


def parse_model_reference(text: str) -> ModelReference:
    """The inverse of `str(model)`. A version contains no space."""
    name, separator, version = text.rpartition(" ")
    return ModelReference(name, version) if separator else ModelReference(text)

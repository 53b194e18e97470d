"""The warnings that accompany every measurement of an annotation."""

from delineo_engine.core.provenance import Provenance
from delineo_engine.storage.runs import NEGATIVE_VERDICTS

UNREVIEWED_FILE_WARNING = "The mask holds model output that nobody has reviewed."


def list_verdict_warnings(verdict: str | None) -> list[str]:
    return [f"The case is marked as {verdict}."] if verdict in NEGATIVE_VERDICTS else []


def list_provenance_warnings(provenance: Provenance) -> list[str]:
    warnings = list_verdict_warnings(provenance.verdict)
    if not provenance.is_complete:
        warnings.append("A model run has not finished, so part of its area is not outlined yet.")
    if model := ", ".join(each.name for each in provenance.models if each.is_demonstration):
        warnings.append(f"Regions were proposed by {model}, which is only a demonstration.")
    return warnings


def list_unreviewed_warnings(
    unreviewed_count: int, total_count: int, singular: str, plural: str
) -> list[str]:
    if unreviewed_count == total_count:
        subject = f"The {singular} is" if total_count == 1 else f"All {total_count:,} {plural} are"
    else:
        subject = (
            f"{unreviewed_count:,} of {total_count:,} {plural} "
            f"{'is' if unreviewed_count == 1 else 'are'}"
        )
    return [f"{subject} model output that nobody has reviewed."] if unreviewed_count else []

"""Which models ran, who reviewed their output, and what was edited by hand."""

from collections import Counter

from delineo_engine.measurement.case import MeasuredCase
from delineo_engine.reports.contents import ReportContent
from delineo_engine.storage.runs import VERDICT_LAYER, Verdict
from delineo_engine.storage.steps import StepKind

_VERDICTS = {
    Verdict.ACCEPTED: "Accepted",
    Verdict.REJECTED: "Rejected",
    Verdict.FLAGGED: "Flagged",
    Verdict.NO_LESION: "Marked as having no lesion",
}


def describe_provenance(content: ReportContent) -> dict[str, str]:
    measured = content.measured
    if measured.mask_file:
        file_provenance = content.get_file_provenance()
        models = ", ".join(map(str, file_provenance.models))
        review_text = "None is recorded."
        if file_provenance.verdict or file_provenance.has_unreviewed_output:
            review_text = f"The file says: {file_provenance.verdict or 'not reviewed'}."
        return {
            "Outlines": f"From {measured.mask_file.name}.",
            "Models": models,
            "Review": review_text,
        }
    return {
        "Models": _describe_models(content),
        "Review": _describe_review(measured),
        "By hand": _describe_edits(content),
    }


def _describe_review(measured: MeasuredCase) -> str:
    history, verdict = measured.annotation.history, measured.annotation.runs.get_verdict()
    if verdict is None:
        parts = any(step.kind == StepKind.REVIEW for step in history.list_steps())
        return f"{'Not accepted as a whole' if parts else 'Not reviewed'}. Rater: {history.author}."
    if not (verdict_steps := history.list_steps(VERDICT_LAYER)):
        return f"{_VERDICTS[verdict]} by {history.author}."
    when = verdict_steps[-1].time.astimezone()
    later = any(
        step.kind == StepKind.EDIT and step.id > verdict_steps[-1].id
        for step in history.list_steps()
    )
    text = f"{_VERDICTS[verdict]} by {history.author} on {when:%Y-%m-%d at %H:%M}"
    return f"{text}, and edited since." if later else f"{text}."


def _describe_models(content: ReportContent) -> str:
    annotation, runs = content.measured.annotation, content.measured.annotation.runs
    lines = {
        run.model + run.model_version: f"{run.model}, version {run.model_version}"
        + ", with the CRF" * run.settings.crf
        + ", a demonstration only" * run.settings.demonstration
        + ", not finished" * (not runs.is_complete(run))
        for run in runs.list_runs()
    }
    known = {run.model_reference for run in runs.list_runs()}
    types = [f"Nucleus types: {classifier}" for classifier in annotation.list_classifiers()]
    imported = [
        f"{model}, before an import or a merge"
        for model in annotation.get_provenance().models
        if model not in known and str(model) not in annotation.list_classifiers()
    ]
    return "\n".join([*lines.values(), *types, *imported]) or "None ran on this case."


def _describe_edits(content: ReportContent) -> str:
    lines = content.describe_manual_work()
    steps = content.measured.annotation.history.list_steps()
    if edits := Counter(step.label for step in steps if step.kind == StepKind.EDIT).most_common():
        lines.append(f"Steps: {', '.join(f'{label} ({count:,})' for label, count in edits)}.")
    kinds = {step.kind for step in steps}
    lines += ["Outlines were imported from a file."] * (StepKind.IMPORT in kinds)
    lines += ["Outlines were merged from several raters."] * (StepKind.MERGE in kinds)
    return "\n".join(lines) or "Nothing was edited."

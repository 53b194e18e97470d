"""The rater's report comment, stored in the annotation."""

from delineo_engine.storage.history import History
from delineo_engine.storage.steps import StepKind

_CHUNK_ADDRESS = "report", "comment"


def get_comment(history: History) -> str:
    return (history.read_chunk(*_CHUNK_ADDRESS) or b"").decode()


def set_comment(history: History, text: str) -> None:
    with history.record_step("write comment", StepKind.METADATA):
        history.write_chunk(*_CHUNK_ADDRESS, text.strip().encode(errors="replace") or None)

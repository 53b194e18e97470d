"""The codes that an imported class came with. Renaming the class discards them."""

import json

from delineo_engine.core.label_class import LabelClass
from delineo_engine.core.volumes.terminology import Terminology
from delineo_engine.storage.history import History

_LAYER = "terminology"


def read_terminology(history: History, label: LabelClass) -> Terminology | None:
    stored = json.loads(history.read_chunk(_LAYER, str(label.id)) or "null")
    if stored is None or stored["class_name"] != label.name:
        return None
    return Terminology.from_dict(stored["terminology"])


def write_terminology(history: History, label: LabelClass, terminology: Terminology) -> None:
    """Inside an undo step."""
    stored = {"class_name": label.name, "terminology": terminology.to_dict()}
    history.write_chunk(_LAYER, str(label.id), json.dumps(stored).encode())

"""The provenance of labels that entered a case from an import or a merge, and not from a run."""

import json
from dataclasses import dataclass

from delineo_engine.core.provenance import Provenance
from delineo_engine.storage.history import History

_LAYER = "provenance"


@dataclass(frozen=True)
class StoredProvenance:
    provenance: Provenance
    digest: str = ""
    """The labels' digest when they were stored. A different current digest indicates an edit."""


class ProvenanceStore:
    """The key is a class id on a volume. A slide has one record, under the key 0."""

    def __init__(self, history: History) -> None:
        self._history = history

    def read_record(self, key: int = 0) -> StoredProvenance | None:
        if (data := self._history.read_chunk(_LAYER, str(key))) is None:
            return None
        fields = json.loads(data)
        return StoredProvenance(Provenance.from_dict(fields["provenance"]), fields["digest"])

    def write_record(self, record: StoredProvenance, key: int = 0) -> None:
        """Call inside an undo step."""
        fields = {"provenance": record.provenance.to_dict(), "digest": record.digest}
        self._history.write_chunk(_LAYER, str(key), json.dumps(fields).encode())

"""An annotation's markups, one JSON chunk each, keyed by id."""

import json
import secrets
from dataclasses import asdict, replace

from delineo_engine.core.markup import Markup, MarkupKind, MarkupSpace
from delineo_engine.core.provenance import Provenance
from delineo_engine.storage.history import History

MARKUPS_LAYER = "markups"


class MarkupStore:
    def __init__(self, history: History) -> None:
        self._history = history

    def list_markups(self) -> list[Markup]:
        """Sorted by id."""
        chunks = self._history.read_layer(MARKUPS_LAYER)
        return [decode_markup(key, data) for key, data in sorted(chunks.items())]

    def find_markup(self, markup_id: str) -> Markup | None:
        data = self._history.read_chunk(MARKUPS_LAYER, markup_id)
        return decode_markup(markup_id, data) if data else None

    def put_markup(self, markup: Markup) -> Markup:
        """Add it, or replace the one with its id, as one undo step. Returns it with its id."""
        with self._history.record_step(f"{'edit' if markup.id else 'add'} {markup.kind}"):
            if not markup.id:
                markup = replace(
                    markup, id=f"{self._history.get_step_id():010}-{secrets.token_hex(8)}"
                )
            self._history.write_chunk(MARKUPS_LAYER, markup.id, encode_markup(markup))
        return markup

    def remove_markup(self, markup: Markup) -> None:
        """Remove `markup` as one undo step."""
        with self._history.record_step(f"delete {markup.kind}"):
            self._history.write_chunk(MARKUPS_LAYER, markup.id, None)


def encode_markup(markup: Markup) -> bytes:
    return json.dumps({key: cell for key, cell in asdict(markup).items() if key != "id"}).encode()


def decode_markup(markup_id: str, data: bytes) -> Markup:
    fields = json.loads(data)
    return Markup(
        MarkupKind(fields["kind"]),
        MarkupSpace(fields["space"]),
        tuple(map(tuple, fields["points"])),
        fields["class_id"],
        fields["text"],
        Provenance.from_dict(fields["provenance"]),
        fields["lesion_digest"],
        markup_id,
    )

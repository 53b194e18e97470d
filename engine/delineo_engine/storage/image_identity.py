"""Which case an image belongs to, where its fingerprint covers only samples of its bytes.

A case records the stamps of its image's files, and the digest of all their bytes, which a thread
computes once work on the case starts. Equal stamps mean the same image; otherwise digests decide.
An image that differs only outside the samples gets its own case, as a variant of the fingerprint.
"""

import sqlite3
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from delineo_engine.core.errors import DelineoError, InvalidStateError, UnverifiedImageError
from delineo_engine.io.images.content_hash import ImageContent, describe_content
from delineo_engine.io.images.opening import Image, open_images
from delineo_engine.storage.database import Database

VARIANT_SEPARATOR = ":"
"""Between the sampled fingerprint and the full digest, in a variant's fingerprint."""
_LOST_DIGEST = "unknown"
"""The sentinel for an image that was replaced before it was hashed. It equals no digest."""


class _Candidate(NamedTuple):
    case_id: int
    fingerprint: str
    path: str
    modification_stamp: str | None
    status_stamp: str | None
    digest: str | None


class ImageIdentities:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unhashed: dict[int, ImageContent] = {}
        self._queue: deque[tuple[int, ImageContent]] = deque()
        self._queue_lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def resolve_fingerprint(self, image: Image) -> str:
        """The fingerprint of its case, existing or not. It hashes an image whose stamps changed."""
        sampled = strip_variant(image.fingerprint)
        candidates = self._list_candidates(sampled)
        if not (candidates and self._database.directory and (content := describe_content(image))):
            return image.fingerprint
        for candidate in candidates:
            if candidate.status_stamp == content.stamps.status:
                if candidate.digest is None:
                    self._unhashed[candidate.case_id] = content
                return candidate.fingerprint
        for candidate in candidates:
            digest = candidate.digest or self._recover_digest(candidate, image, content)
            if digest is None or digest == content.compute_digest():
                self._record_content(candidate.case_id, content, digest)
                return candidate.fingerprint
        return f"{sampled}{VARIANT_SEPARATOR}{content.compute_digest()}"

    def record_new_case(self, case_id: int, fingerprint: str, image: Image) -> None:
        if self._database.directory and (content := describe_content(image)):
            self._record_content(
                case_id, content, fingerprint.partition(VARIANT_SEPARATOR)[2] or None
            )

    def confirm_image(self, image: Image, is_same: bool) -> None:
        """Record the user's decision on whether `image` is the annotated, unhashed image."""
        candidates = self._list_candidates(strip_variant(image.fingerprint))
        unhashed = [each for each in candidates if each.status_stamp and each.digest is None]
        if not unhashed or (content := describe_content(image)) is None:
            raise InvalidStateError(
                "No case awaits confirmation of this image, so nothing was changed."
            )
        if is_same:
            self._record_content(unhashed[0].case_id, content, content.compute_digest())
        else:
            query = "UPDATE image_contents SET digest = ? WHERE case_id = ?"
            self._database.execute(query, (_LOST_DIGEST, unhashed[0].case_id))

    def start_hashing(self, case_id: int) -> None:
        """Hash the case's image on a background thread, if it is known and has no digest."""
        if content := self._unhashed.pop(case_id, None):
            with self._queue_lock:
                self._queue.append((case_id, content))
                if self._thread is None:
                    self._thread = threading.Thread(target=self._hash_queue, daemon=True)
                    self._thread.start()

    def wait_for_hashing(self) -> None:
        if thread := self._thread:
            thread.join()

    def _hash_queue(self) -> None:
        while True:
            with self._queue_lock:
                if not self._queue:
                    self._thread = None
                    return
                case_id, content = self._queue.popleft()
            # If the image changed or the project closed, opening the case again handles it.
            with suppress(DelineoError, sqlite3.ProgrammingError):
                self._database.execute(
                    "UPDATE image_contents SET digest = ? "
                    "WHERE case_id = ? AND status_stamp = ? AND digest IS NULL",
                    (content.compute_digest(), case_id, content.stamps.status),
                )

    def _recover_digest(
        self, candidate: _Candidate, image: Image, content: ImageContent
    ) -> str | None:
        """The digest of an unhashed case's image, or None if the case can take `image` as it is."""
        if digest := candidate.fingerprint.partition(VARIANT_SEPARATOR)[2]:
            return digest
        if candidate.modification_stamp == content.stamps.modification:
            return None
        original = self._find_original(candidate, image)
        if original and original.paths != content.paths:
            self._record_content(candidate.case_id, original, digest := original.compute_digest())
            return digest
        query = "SELECT 1 FROM annotations JOIN chunks ON annotation = id WHERE case_id = ? LIMIT 1"
        # Formats 1 and 2 stored no stamps, so their cases accept the first image that matches.
        if candidate.status_stamp is None or not self._database.fetch_value(
            query, (candidate.case_id,)
        ):
            return None
        raise UnverifiedImageError(
            f"{image.source.name} was modified or copied before Delineo had read all of it, so the "
            "stored work may belong to other pixels.",
            image.source,
            self._database.directory,
        )

    def _find_original(self, candidate: _Candidate, image: Image) -> ImageContent | None:
        """Return the case's image content, if it is unmodified at its last recorded path."""
        if (content := self._unhashed.get(candidate.case_id)) and content.is_unchanged():
            return content
        if Path(candidate.path) == image.source.absolute():
            return None
        with suppress(DelineoError):
            for each in open_images(Path(candidate.path))[0]:
                content = (
                    describe_content(each) if each.fingerprint == candidate.fingerprint else None
                )
                if content and candidate.modification_stamp in (None, content.stamps.modification):
                    return content
        return None

    def _list_candidates(self, sampled: str) -> list[_Candidate]:
        rows = self._database.execute(
            "SELECT id, fingerprint, path, modification_stamp, status_stamp, digest "
            "FROM cases LEFT JOIN image_contents ON case_id = id "
            "WHERE fingerprint = ?1 OR fingerprint BETWEEN ?2 AND ?2 || '~' ORDER BY id",
            (sampled, sampled + VARIANT_SEPARATOR),
        )
        for row in rows:
            self._database.require_intact_case(row[0])
        return [_Candidate(*row) for row in rows]

    def _record_content(self, case_id: int, content: ImageContent, digest: str | None) -> None:
        query = "REPLACE INTO image_contents VALUES (?, ?, ?, ?)"
        self._database.execute(query, (case_id, *content.stamps, digest))
        if digest is None:
            self._unhashed[case_id] = content
        else:
            self._unhashed.pop(case_id, None)


def strip_variant(fingerprint: str) -> str:
    """The sampled fingerprint, which is what opening the image gives."""
    return fingerprint.partition(VARIANT_SEPARATOR)[0]

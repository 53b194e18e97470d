"""Unicode and whitespace normalization of names."""

import unicodedata


def normalize_name(name: str) -> str:
    """Collapse whitespace and normalize to NFC, since macOS decomposes accents."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def compute_name_key(name: str) -> str:
    """Return a case-insensitive comparison key."""
    return normalize_name(name).casefold()


def format_alternatives(names: list[str]) -> str:
    """Return text such as 'a, b or c'."""
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))

"""The physical unit of a volume's values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ValueUnit:
    symbol: str
    """As shown beside a value."""
    ucum_code: str | None = None
    """None for a unit that the file names in free text."""


HOUNSFIELD = ValueUnit("HU", "[hnsf'U]")

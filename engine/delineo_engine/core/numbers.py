"""Parsing numbers that users type."""

from delineo_engine.core.errors import DelineoError


def parse_decimal(text: str, quantity_name: str) -> float:
    """Parse a number that has a decimal point or a decimal comma."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise DelineoError(f"{quantity_name} should be a number, but is '{text}'.") from None

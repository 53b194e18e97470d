"""The result of one diagnostic check."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from delineo_engine.core.errors import format_install_advice, get_install_command


@dataclass(frozen=True)
class Finding:
    name: str
    detail: str
    status: Literal["ok", "missing", "broken"] = "ok"
    """'missing' applies only to optional components."""
    fix: str | None = None


@dataclass(frozen=True)
class Section:
    name: str
    findings: tuple[Finding, ...]


def run_check(name: str, check: Callable[[], str], *packages: str) -> Finding:
    """Run a callable that returns the detail text. On failure, advise reinstalling `packages`."""
    try:
        return Finding(name, check())
    except Exception as error:  # A broken binary package can raise anything at all.
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return Finding(name, detail, "broken", format_reinstall_advice(*packages))


def format_reinstall_advice(*packages: str) -> str:
    if not packages:
        return format_install_advice()
    return f"Run: {get_install_command()} --force-reinstall --no-deps {' '.join(packages)}"

"""Checking an installation. It reads no image or project of the user, and uses no network."""

from delineo_engine.services.diagnostics import decoders, installation
from delineo_engine.services.diagnostics.finding import Section


def check_installation() -> tuple[Section, ...]:
    """Check everything except the display, which belongs to the window."""
    return (
        Section("versions", tuple(installation.check_versions())),
        Section("decoders", tuple(decoders.check_decoders())),
        Section("device", tuple(installation.check_device())),
        Section("models", tuple(installation.check_models())),
        Section("extras", tuple(installation.check_extras())),
        Section("data", tuple(installation.check_data_directory())),
    )

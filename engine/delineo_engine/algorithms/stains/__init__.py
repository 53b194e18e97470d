"""Optical density, tissue and ink on bright-field slides."""

"""Mask formats of volumes."""

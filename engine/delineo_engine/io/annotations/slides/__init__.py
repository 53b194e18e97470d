"""Annotation formats of slides."""

"""Rendering of an image with its annotation to RGB arrays."""

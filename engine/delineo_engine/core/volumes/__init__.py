"""Volumes, their geometry and their segments."""

"""Slides and their annotations, in level-0 pixels."""

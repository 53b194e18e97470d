"""Merging raters' annotation files."""

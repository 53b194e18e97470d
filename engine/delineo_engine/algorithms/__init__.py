"""Computation on arrays and geometries, with no files and no project."""

"""Counts, sizes, intensities and grades of an annotation."""

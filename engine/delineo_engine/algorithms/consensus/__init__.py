"""STAPLE and majority vote over several raters' labels."""

"""Gleason scores and grade groups."""

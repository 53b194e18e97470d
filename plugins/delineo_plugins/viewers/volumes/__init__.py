"""The three planes of a volume."""

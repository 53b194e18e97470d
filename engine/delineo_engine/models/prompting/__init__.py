"""Click-to-segment."""

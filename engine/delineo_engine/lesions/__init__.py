"""What counts as one lesion of a stored annotation, and which lesions of two studies match."""

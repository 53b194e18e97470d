"""Changes to a stored annotation, each one undo step."""

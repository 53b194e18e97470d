"""Clinical rules."""

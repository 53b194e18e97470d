"""Shipped models, the style sheet and window presets."""

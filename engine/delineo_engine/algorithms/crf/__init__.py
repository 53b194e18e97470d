"""Conditional random fields that move boundaries onto image edges."""

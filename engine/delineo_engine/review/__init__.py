"""Assignments, submissions, agreement and adjudication."""

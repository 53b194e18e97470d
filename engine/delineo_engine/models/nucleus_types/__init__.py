"""Classifiers of nuclei by their features."""

"""Delineo in a plain napari: readers, writers, and an adapter from layers to the shared panels."""

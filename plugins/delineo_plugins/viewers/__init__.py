"""Views of slides and volumes on napari canvases."""

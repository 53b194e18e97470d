"""The napari side of Delineo: views, tools, panels and background jobs."""

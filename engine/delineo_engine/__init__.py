"""Images, annotations, models and measurements, with no Qt and no napari."""

__version__ = "0.1.0"

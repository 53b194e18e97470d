"""The file suffixes of slide annotation formats."""

GEOJSON_SUFFIXES, LABEL_IMAGE_SUFFIXES = (".geojson", ".json"), (".tif", ".tiff", ".png")
XML_SUFFIXES = (".xml", ".ndpa", ".annotations")

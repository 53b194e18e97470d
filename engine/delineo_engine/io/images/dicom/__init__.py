"""DICOM images as volumes."""

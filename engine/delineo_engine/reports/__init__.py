"""HTML and DICOM SR reports from measurements."""

"""Segmenting many cases, on one computer or a cluster."""

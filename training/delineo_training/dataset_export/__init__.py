"""Exporting a project's reviewed annotations as data sets."""

"""The Delineo window and command line."""

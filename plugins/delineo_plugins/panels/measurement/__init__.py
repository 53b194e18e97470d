"""The measurement panel and its dialogs."""

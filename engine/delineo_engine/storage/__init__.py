"""The project database: the only SQL."""

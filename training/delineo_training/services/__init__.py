"""One module a training step. Front ends import nothing else from this package."""

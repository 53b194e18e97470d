"""Model cards, the model registry and inference."""

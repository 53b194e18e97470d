"""Training, calibrating and scoring models from recipes."""

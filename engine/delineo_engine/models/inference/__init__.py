"""Pre-processing, tiling and post-processing around a network."""

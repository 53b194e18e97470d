"""Labelled examples, and the crops and batches drawn from them."""

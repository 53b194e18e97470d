"""Training classifiers of nuclei on texture features."""

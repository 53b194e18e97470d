"""Fine-tuning a model on a project's reviewed annotations."""

"""The side panels for segmentation, correction, review, measurement and fine-tuning."""

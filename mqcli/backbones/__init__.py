"""Pretrained models: encoders of clips, and of text into the same embedding space."""

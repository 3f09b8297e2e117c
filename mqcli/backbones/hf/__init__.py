"""`--backbone hf:...`: image-text and video-text models that transformers or open_clip loads."""

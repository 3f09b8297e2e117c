"""Readers for ground-truth annotations, predictions and class lists."""

"""Temporal action detection metrics: mAP, Recall@kx, AR@AN and F1."""

"""Scored temporal segments: overlap measures, NMS, merging across windows, and selection."""

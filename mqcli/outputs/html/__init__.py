"""The html format: a self-contained report that works offline."""

"""File system, cache, text and concurrency utilities. Nothing here imports torch."""

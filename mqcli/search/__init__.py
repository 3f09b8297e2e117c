"""Queries and features -> scored moments, by open vocabulary or by trained classes."""

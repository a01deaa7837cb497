"""Unique information between proven bounds."""

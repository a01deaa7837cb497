"""Means over a model's people, of which gaps, proxies and effects are made."""

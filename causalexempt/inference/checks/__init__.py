"""Attempts to falsify a fitted model."""

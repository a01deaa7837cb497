"""Probability tables in, bits out. Nothing here knows of Pyro or of people."""

"""The search for a less discriminatory alternative to a model."""

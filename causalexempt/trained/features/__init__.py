"""A table of features as it stands: its cells, and how its columns are tied to each other."""

"""A table's measures in bits, with their tests and intervals."""

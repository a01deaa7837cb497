"""The sites of a model, and the numbers that they take."""

"""The audit of a trained model on the real rows of a table."""

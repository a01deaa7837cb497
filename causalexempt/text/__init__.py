"""The audit of a model that reads text, and the scorers that it can ask."""

"""The ways to draw the parameters."""

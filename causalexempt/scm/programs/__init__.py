"""From a Pyro program to a structural model."""

"""A Pyro program as a structural causal model. Nothing here knows of bits."""

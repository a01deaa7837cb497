"""A structural model with its protected sites, its output and any predictor."""

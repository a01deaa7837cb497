"""A table's log density under a model, as a function of the parameters."""

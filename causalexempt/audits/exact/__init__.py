"""The bits of a model whose worlds can be listed."""

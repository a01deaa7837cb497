"""The sampled audit, for models whose worlds cannot be listed. docs/method.md explains it."""

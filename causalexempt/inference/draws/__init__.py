"""Draws of the parameters: kept, summarised, imported and exported."""

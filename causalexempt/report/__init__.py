"""Estimates in words, tables and charts, as text, a page or a figure. It decides nothing."""

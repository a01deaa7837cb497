"""Audits from a table of decisions alone."""

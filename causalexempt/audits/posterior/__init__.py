"""Audits of a fitted model: one for each draw of its parameters."""

"""Audits of a structural causal model."""

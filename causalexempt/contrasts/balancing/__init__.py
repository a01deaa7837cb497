"""Holding the critical features equal between a group and the reference."""

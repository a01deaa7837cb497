"""The likelihood of a table, with each person's unknowns integrated out."""

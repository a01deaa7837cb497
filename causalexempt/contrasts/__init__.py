"""What every gap of real people shares: their roles, their weights, and the sums and errors.

A gap is a weighted mean of one score for each person. A table and a model differ only in where
that score comes from.
"""

"""Numbers with their intervals, the tables of them, and what they add up to."""

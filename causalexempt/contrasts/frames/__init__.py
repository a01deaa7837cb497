"""From each group's comparison to the rows of a result."""

"""Cross-fitted predictions of the group and the outcome."""

#: How many folds each split has, and what is stacked on them by default.
FOLDS = 5
LEARNERS = ("constant", "linear", "splines", "codes", "quadratic", "boosting", "tree", "rule")

"""Cross-fitted predictions of the group and the outcome."""

#: Chernozhukov et al. (2018) advise four or five folds.
FOLDS = 5
#: What is stacked by default, the simplest first.
LEARNERS = ("constant", "linear", "splines", "codes", "quadratic", "boosting", "tree", "rule")

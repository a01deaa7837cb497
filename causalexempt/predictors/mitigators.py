# SHIM
from causalexempt.predictors.estimators import DRAW as DRAW
from causalexempt.predictors.trained import decides_at_random as decides_at_random

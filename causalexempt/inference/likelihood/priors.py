# SHIM
from causalexempt.inference.likelihood.log_density import UnconstrainedPrior as Prior

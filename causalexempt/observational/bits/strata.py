# SHIM
from causalexempt.observational.bits.stratification import nested_strata as nested_strata

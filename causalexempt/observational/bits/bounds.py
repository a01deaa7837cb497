# SHIM
from causalexempt.observational.bits.resampling import table_bounds as table_bounds

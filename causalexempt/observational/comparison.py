# SHIM
from causalexempt.observational.audit import compare_decisions as compare_decisions
from causalexempt.observational.audit import paired_changes as paired_changes

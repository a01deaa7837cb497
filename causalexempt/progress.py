# SHIM
from causalexempt.work import progress as progress
from causalexempt.work import unit_of as unit_of

# SHIM
from causalexempt.contrasts.sample import ROUNDING as ROUNDING

# SHIM
from causalexempt.information.shannon import check_tolerance as check_tolerance

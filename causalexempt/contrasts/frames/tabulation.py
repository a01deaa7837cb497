# SHIM
from causalexempt.contrasts.frames.findings import check_spread as check_spread
from causalexempt.contrasts.frames.findings import tabulate as tabulate

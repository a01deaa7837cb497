# SHIM
from causalexempt.scm.values.rounding import Codebook as Codebook
from causalexempt.scm.values.rounding import compact as compact
from causalexempt.scm.values.rounding import distinct as distinct
from causalexempt.scm.values.rounding import row_codes as row_codes
from causalexempt.scm.values.rounding import symbols as symbols

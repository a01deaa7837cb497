# SHIM
from causalexempt.scm.programs.compile import assemble as assemble

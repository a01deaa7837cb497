# SHIM
from causalexempt.scm.programs.execution import FlatPrior as Flat
from causalexempt.scm.programs.execution import PyroProgram as Source

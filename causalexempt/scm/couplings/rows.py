# SHIM
from causalexempt.scm.values.sites import ROW as ROW

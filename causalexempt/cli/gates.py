# SHIM
from causalexempt.cli.outputs import gate_gaps as gate_gaps

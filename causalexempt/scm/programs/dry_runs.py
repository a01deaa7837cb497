# SHIM
from causalexempt.scm.programs.inputs import program_on_table as source_on_table

# SHIM
from causalexempt.edges.frequencies import of_table as of_table
from causalexempt.edges.programs import of_model as of_model

# SHIM
from causalexempt.tables.numbers import quantities as quantities

# SHIM
from causalexempt.contrasts.grouped import Roles as Roles
from causalexempt.contrasts.grouped import name_or_none as name_or_none
from causalexempt.contrasts.grouped import probability_columns as probability_columns

# SHIM
from causalexempt.trained.table import MAX_ROWS as MAX_ROWS
from causalexempt.trained.table import ModelTable as ModelTable

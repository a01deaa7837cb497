# SHIM
from causalexempt.tables.source import as_frame as as_frame
from causalexempt.tables.source import is_table as is_table
from causalexempt.tables.source import named_columns as named_columns

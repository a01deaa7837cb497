# SHIM
from causalexempt.predictors.trained import as_scores as as_scores
from causalexempt.predictors.trained import cause_of as cause_of
from causalexempt.predictors.trained import check_can_be_cut as check_can_be_cut
from causalexempt.predictors.trained import check_row_by_row as check_row_by_row
from causalexempt.predictors.trained import failure_text as failure_text
from causalexempt.predictors.trained import respond as respond

# SHIM
from causalexempt.work import OutOfTime as OutOfTime
from causalexempt.work import check_time as check_time
from causalexempt.work import deadline as deadline
from causalexempt.work import deadline_in as deadline_in
from causalexempt.work import until as until

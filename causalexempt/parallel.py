# SHIM
from causalexempt.work import check_jobs as check_jobs
from causalexempt.work import each as each
from causalexempt.work import thread_count as thread_count

# SHIM
from causalexempt.information.non_exempt import Worlds as Worlds
from causalexempt.information.responses import TooManyCellsError as TooManyCellsError
from causalexempt.information.responses import distinct_rows as distinct_rows

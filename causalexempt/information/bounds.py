# SHIM
from causalexempt.information.responses import TooManyTypesError as TooManyTypesError
from causalexempt.information.responses import erasure_bound as erasure_bound
from causalexempt.information.responses import extremes as extremes
from causalexempt.information.responses import response_types as response_types
from causalexempt.information.responses import type_entropies as type_entropies

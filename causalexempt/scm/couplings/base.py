# SHIM
from causalexempt.scm.couplings.families import REACH as REACH
from causalexempt.scm.couplings.families import Categorical as Categorical
from causalexempt.scm.couplings.families import Coupling as Coupling
from causalexempt.scm.couplings.families import Deterministic as Computed
from causalexempt.scm.couplings.families import GumbelMax as GumbelMax
from causalexempt.scm.couplings.families import between as between
from causalexempt.scm.couplings.families import waiting_time as waiting_time

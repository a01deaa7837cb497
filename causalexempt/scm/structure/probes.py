# SHIM
from causalexempt.scm.structure.dependence import differs as differs
from causalexempt.scm.structure.dependence import edges_seen as edges_seen
from causalexempt.scm.structure.structural import probe_noise as probe_noise
from causalexempt.scm.structure.structural import random_noise as random_noise

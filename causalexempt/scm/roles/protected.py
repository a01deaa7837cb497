# SHIM
from causalexempt.scm.roles.model import MAX_GROUPS as MAX_GROUPS
from causalexempt.scm.roles.model import Groups as Groups
from causalexempt.scm.roles.model import tally_groups as tally_groups

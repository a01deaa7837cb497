# SHIM
from causalexempt.scm.values.sites import descendants as descendants
from causalexempt.scm.values.sites import with_ancestors as with_ancestors
from causalexempt.scm.values.sites import without as without

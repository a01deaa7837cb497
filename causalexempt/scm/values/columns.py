# SHIM
from causalexempt.scm.values.encoding import SiteColumns as Columns
from causalexempt.scm.values.encoding import SiteLabels as Levels
from causalexempt.scm.values.encoding import as_array as as_array
from causalexempt.scm.values.encoding import encode as encode
from causalexempt.scm.values.encoding import encode_one as encode_one
from causalexempt.scm.values.encoding import recorded as recorded
from causalexempt.scm.values.encoding import site_numbers as site_numbers

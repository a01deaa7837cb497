# SHIM
from causalexempt.scm.counterfactuals.counterfactual import Rule as Rule
from causalexempt.scm.counterfactuals.counterfactual import applied as applied
from causalexempt.scm.counterfactuals.counterfactual import read_by as read_by
from causalexempt.scm.counterfactuals.counterfactual import rules_in as rules_in

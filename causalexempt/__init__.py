"""How much of a model's bias is not explained by the features that the business truly needs?

Names load on first use, so that importing the package costs neither torch nor pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError, CausalExemptWarning

if TYPE_CHECKING:
    from causalexempt import datasets as datasets
    from causalexempt import edges as edges
    from causalexempt import training as training
    from causalexempt.alternatives.api import search_alternatives as search_alternatives
    from causalexempt.audits.affected import affected as affected
    from causalexempt.audits.api import audit as audit
    from causalexempt.audits.comparison import compare_measures as compare_measures
    from causalexempt.audits.effects import effect as effect
    from causalexempt.audits.exemptions import compare_exemptions as compare_exemptions
    from causalexempt.audits.exemptions import feature_shares as feature_shares
    from causalexempt.audits.proxies import proxies as proxies
    from causalexempt.audits.sensitivity import sensitivity as sensitivity
    from causalexempt.audits.totals import cci as cci
    from causalexempt.audits.totals import total_bias as total_bias
    from causalexempt.followups.pay import pay_report as pay_report
    from causalexempt.followups.periods import compare_periods as compare_periods
    from causalexempt.followups.remedy import remedy as remedy
    from causalexempt.followups.subgroups import subgroups as subgroups
    from causalexempt.inference.fit import fit as fit
    from causalexempt.inference.fit_graph import fit_graph as fit_graph
    from causalexempt.inference.posterior import Posterior as Posterior
    from causalexempt.inference.posterior import load as load
    from causalexempt.information.decomposition import pid as pid
    from causalexempt.information.dit_bridge import from_dit as from_dit
    from causalexempt.information.dit_bridge import to_dit as to_dit
    from causalexempt.information.non_exempt import non_exempt_bias as non_exempt_bias
    from causalexempt.information.shannon import (
        conditional_mutual_information as conditional_mutual_information,
    )
    from causalexempt.information.shannon import entropy as entropy
    from causalexempt.information.shannon import mutual_information as mutual_information
    from causalexempt.information.unique import unique_information as unique_information
    from causalexempt.interventions.causation import causation as causation
    from causalexempt.interventions.policies import compare_policies as compare_policies
    from causalexempt.interventions.recourse import recourse as recourse
    from causalexempt.observational.audit import audit_data as audit_data
    from causalexempt.observational.changes import compare_decisions as compare_decisions
    from causalexempt.results.audit import Audit as Audit
    from causalexempt.results.audit.table import DataAudit as DataAudit
    from causalexempt.results.calls import write_report as write_report
    from causalexempt.scm.api import SCM as SCM
    from causalexempt.tables.graph_files import read_graph as read_graph
    from causalexempt.text.api import audit_text as audit_text
    from causalexempt.text.chat import ChatScorer as ChatScorer
    from causalexempt.trained.api import audit_model as audit_model
    from causalexempt.training.classifier import FairClassifier as FairClassifier
    from causalexempt.training.classifier import FairRegressor as FairRegressor

_HOMES = {
    "SCM": "scm.api",
    "fit": "inference.fit",
    "fit_graph": "inference.fit_graph",
    "read_graph": "tables.graph_files",
    "load": "inference.posterior",
    "Posterior": "inference.posterior",
    "audit": "audits.api",
    "audit_model": "trained.api",
    "ChatScorer": "text.chat",
    "audit_text": "text.api",
    "proxies": "audits.proxies",
    "affected": "audits.affected",
    "sensitivity": "audits.sensitivity",
    "effect": "audits.effects",
    "causation": "interventions.causation",
    "compare_policies": "interventions.policies",
    "recourse": "interventions.recourse",
    "cci": "audits.totals",
    "total_bias": "audits.totals",
    "compare_measures": "audits.comparison",
    "compare_exemptions": "audits.exemptions",
    "feature_shares": "audits.exemptions",
    "audit_data": "observational.audit",
    "compare_decisions": "observational.changes",
    "subgroups": "followups.subgroups",
    "compare_periods": "followups.periods",
    "remedy": "followups.remedy",
    "pay_report": "followups.pay",
    "non_exempt_bias": "information.non_exempt",
    "pid": "information.decomposition",
    "unique_information": "information.unique",
    "entropy": "information.shannon",
    "mutual_information": "information.shannon",
    "conditional_mutual_information": "information.shannon",
    "to_dit": "information.dit_bridge",
    "from_dit": "information.dit_bridge",
    "write_report": "results.calls",
    "Audit": "results.audit",
    "DataAudit": "results.audit.table",
    "FairClassifier": "training.classifier",
    "search_alternatives": "alternatives.api",
    "FairRegressor": "training.classifier",
}
_PACKAGES = ("datasets", "edges", "training")

__all__ = ["CausalExemptError", "CausalExemptWarning"]
__all__ += [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)

"""Results as text, figures and pages for people."""

from causalexempt.report import (  # noqa: F401  (registers its text)
    audit_text,
    check_text,
    comparison_text,
    data_text,
    edge_text,
    effect_text,
    exemption_text,
    fit_text,
    information_text,
    proxy_text,
    search_text,
    sensitivity_text,
)
from causalexempt.report.layout import describe

__all__ = ["describe"]

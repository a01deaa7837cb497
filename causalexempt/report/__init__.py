"""Results as text for people."""

from causalexempt.report import data_text  # noqa: F401  (registers its text)
from causalexempt.report import audit_text  # noqa: F401
from causalexempt.report.layout import describe

__all__ = ["describe"]

"""Results as text for people."""

from causalexempt.report.layout import describe

__all__ = ["describe"]

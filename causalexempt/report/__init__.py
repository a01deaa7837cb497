"""Each result as a document, which is rendered as text, as a page or as a figure."""

from causalexempt.report import (  # noqa: F401  (each registers its documents)
    audit_text,
    check_text,
    comparison_text,
    data_text,
    edge_text,
    effect_text,
    estimate_text,
    exemption_text,
    fit_text,
    information_text,
    measure_text,
    proxy_text,
    search_text,
    sensitivity_text,
    trained_text,
)

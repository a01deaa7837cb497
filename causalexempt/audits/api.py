"""``ce.audit``, ``ce.total_bias`` and ``ce.cci``."""

from __future__ import annotations

from collections.abc import Iterable

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import exact_audit
from causalexempt.audits.request import checked_request
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.results.audit import Audit
from causalexempt.results.estimate import Estimate
from causalexempt.scm.api import SCM, model_of


def audit(
    scm: SCM,
    *,
    critical: str | Iterable[str],
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: str | Iterable[str] = (),
    seed: int = 0,
    n_jobs: int | None = None,
) -> Audit:
    """Split the bias of an SCM's output into exempt and non-exempt, visible and masked."""
    check_known([method], ["auto", "exact"], kind="method", argument="method")
    request = checked_request(model_of(scm), critical, ignore_latents, splits, tol, seed, n_jobs)
    return exact_audit(request, enumerate_worlds(request.model, request.critical))


def total_bias(scm: SCM) -> Estimate:
    """Definition 4: I(Z; (Y, U)) in bits. It is 0 exactly when Y is counterfactually fair."""
    return _one(audit(scm, critical=()), "total")


def cci(scm: SCM) -> Estimate:
    """Definition 3: E|h(Z, U) - h(Z', U)|, in the output's units and before any threshold."""
    if not model_of(scm).has_numeric_output:
        raise CausalExemptError(
            f"The output {scm.output!r} is nominal or a vector, so a distance between two outputs "
            "means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    return _one(audit(scm, critical=()), "cci")


def _one(result: Audit, name: str) -> Estimate:
    return Estimate(
        value=getattr(result, name),
        method=result.method,
        notes=result.notes,
        _uncertainty={"value": result._uncertainty[name]},
    )

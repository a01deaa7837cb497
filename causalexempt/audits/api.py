"""``ce.audit``, ``ce.total_bias`` and ``ce.cci``."""

from __future__ import annotations

from collections.abc import Iterable

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import exact_audit, summed
from causalexempt.audits.request import checked_request
from causalexempt.audits.sampling.audit import sampled_audit
from causalexempt.audits.sampling.influence import sampled_influence
from causalexempt.errors import CausalExemptError, check_known
from causalexempt.information.worlds import TooManyCellsError
from causalexempt.results.audit import Audit
from causalexempt.results.estimate import Estimate
from causalexempt.results.uncertainty import Bracket, Spread
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.assumptions import coupling_notes
from causalexempt.scm.grid import NotEnumerableError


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
    """Split the bias of an SCM's output into exempt and non-exempt, visible and masked.

    Parameters
    ----------
    critical
        The sites that the business needs, X_c. Bias that they explain is exempt.
    method
        ``"exact"`` lists every world and proves its bounds. ``"sampled"`` takes any model and
        gives confidence intervals. ``"auto"`` is exact where it can be.
    tol
        In bits: the width of the bounds of an exact audit (1e-6 by default), or half the width of
        the 95% intervals of a sampled one (0.003).
    splits
        ``"all"`` also lists the value of every split of the latents.
    ignore_latents
        Latents that are honest coin flips. They are averaged out, and not counted as masks.
    seed, n_jobs
        The same seed gives the same answer, with any number of worker processes.

    Examples
    --------
    >>> from causalexempt.models.canonical2 import scm
    >>> audit(scm, critical="coding").non_exempt
    1.0
    """
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="method")
    request = checked_request(model_of(scm), critical, ignore_latents, splits, tol, seed, n_jobs)
    if method != "sampled":
        try:
            return exact_audit(request, enumerate_worlds(request.model, request.critical))
        except (NotEnumerableError, TooManyCellsError) as error:
            if method == "exact":
                raise CausalExemptError(f'{error} Use method="sampled".') from None
    return sampled_audit(request)


def total_bias(scm: SCM, *, seed: int = 0) -> Estimate:
    """Definition 4: I(Z; (Y, U)) in bits. It is 0 exactly when Y is counterfactually fair."""
    result = audit(scm, critical=(), seed=seed)
    return Estimate(
        value=result.total,
        method=result.method,
        notes=result.notes,
        _uncertainty={"value": result._uncertainty["total"]},
    )


def cci(scm: SCM, *, seed: int = 0) -> Estimate:
    """Definition 3: E|h(Z, U) - h(Z', U)|, in the output's units and before any threshold."""
    model = checked_request(model_of(scm), seed=seed).model
    if not model.has_numeric_output:
        raise CausalExemptError(
            f"The output {scm.output!r} is nominal or a vector, so a distance between two outputs "
            "means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    error: Bracket | Spread
    try:
        value = enumerate_worlds(model, ()).cci
        method, error = "exact", summed(value)
    except NotEnumerableError:
        method, error = "sampled", sampled_influence(model, seed)
        value = error.value
    notes = tuple(coupling_notes(model))
    return Estimate(value=value, method=method, notes=notes, _uncertainty={"value": error})

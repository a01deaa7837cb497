"""``ce.audit``, ``ce.total_bias`` and ``ce.cci``."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import exact_audit, summed
from causalexempt.audits.posterior.audit import posterior_audit, posterior_cci
from causalexempt.audits.request import checked_request
from causalexempt.audits.sampling.audit import sampled_audit
from causalexempt.audits.sampling.influence import sampled_influence
from causalexempt.errors import CausalExemptError, check_known, check_whole
from causalexempt.inference.observations import read_observations
from causalexempt.inference.record import Record
from causalexempt.information.worlds import TooManyCellsError
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.estimate import Estimate, PosteriorEstimate
from causalexempt.results.uncertainty import Bracket, Spread
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.assumptions import coupling_notes
from causalexempt.scm.grid import NotEnumerableError
from causalexempt.scm.model import Model

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

_FEWEST_DRAWS = 8


def audit(
    scm: SCM | Posterior,
    *,
    critical: str | Iterable[str],
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: str | Iterable[str] = (),
    people: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Audit:
    """Split the bias of an SCM's output into exempt and non-exempt, visible and masked.

    Given a ``Posterior``, it audits each draw of the parameters. The numbers are then posterior
    means, and their intervals are credible intervals.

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
    people
        A table. The audit is then over the latents inferred for its rows, and is always sampled.
    num_draws
        For a posterior, how many of its draws to audit: 400 if exact, and 200 if sampled.
    seed, n_jobs
        The same seed gives the same answer, with any number of worker processes.

    Examples
    --------
    >>> from causalexempt.models.canonical2 import scm
    >>> audit(scm, critical="coding").non_exempt
    1.0
    """
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="method")
    record, model = unpacked(scm)
    request = checked_request(model, critical, ignore_latents, splits, tol, seed, n_jobs)
    count = _count(num_draws, record)
    if people is not None:
        if method == "exact":
            raise CausalExemptError(
                'The latents of people are drawn, so they need method="sampled" or "auto".'
            )
        request = replace(request, people=read_observations(model, people, argument="people"))
        method = "sampled"
    if record is not None:
        return posterior_audit(request, record, method, count)
    if method != "sampled":
        try:
            return exact_audit(request, enumerate_worlds(request.model, request.critical))
        except (NotEnumerableError, TooManyCellsError) as error:
            if method == "exact":
                raise CausalExemptError(f'{error} Use method="sampled".') from None
    return sampled_audit(request)


def total_bias(
    scm: SCM | Posterior, *, num_draws: int | None = None, seed: int = 0, n_jobs: int | None = None
) -> Estimate:
    """Definition 4: I(Z; (Y, U)) in bits. It is 0 exactly when Y is counterfactually fair."""
    result = audit(scm, critical=(), num_draws=num_draws, seed=seed, n_jobs=n_jobs)
    common: dict[str, Any] = {
        "value": result.total,
        "method": result.method,
        "notes": result.notes,
        "_uncertainty": {"value": result._uncertainty["total"]},
    }
    if not isinstance(result, PosteriorAudit):
        return Estimate(**common)
    return PosteriorEstimate(
        draws=result.draws[["total"]].rename(total="value"),
        posterior_sd={"value": result.posterior_sd["total"]},
        simulation_error={"value": result.simulation_error["total"]},
        fit_problems=result.fit_problems,
        **common,
    )


def cci(
    scm: SCM | Posterior, *, num_draws: int | None = None, seed: int = 0, n_jobs: int | None = None
) -> Estimate:
    """Definition 3: E|h(Z, U) - h(Z', U)|, in the output's units and before any threshold."""
    record, model = unpacked(scm)
    request, count = checked_request(model, seed=seed, n_jobs=n_jobs), _count(num_draws, record)
    if not model.has_numeric_output:
        raise CausalExemptError(
            f"The output {model.output!r} is nominal or a vector, so a distance between two "
            "outputs means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    if record is not None:
        return posterior_cci(request, record, count)
    error: Bracket | Spread
    try:
        value = enumerate_worlds(model, ()).cci
        method, error = "exact", summed(value)
    except NotEnumerableError:
        method, error = "sampled", sampled_influence(model, seed)
        value = error.value
    notes = tuple(coupling_notes(model, model.output_sources))
    return Estimate(value=value, method=method, notes=notes, _uncertainty={"value": error})


def unpacked(scm: SCM | Posterior) -> tuple[Record | None, Model]:
    """The draws of the parameters, if there are any, and the model."""
    if isinstance(scm, SCM):
        return None, model_of(scm)
    from causalexempt.inference.posterior import Posterior, fitted

    return fitted(scm) if isinstance(scm, Posterior) else (None, model_of(scm))


def _count(num_draws: int | None, record: Record | None) -> int | None:
    if num_draws is None:
        return None
    if record is None:
        raise CausalExemptError(
            "num_draws is for a posterior from ce.fit. An SCM has one value of each parameter."
        )
    return check_whole(num_draws, "num_draws", lowest=_FEWEST_DRAWS)

"""``ce.total_bias`` and ``ce.cci``: the group's whole influence, with nothing exempt."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import EXACT_DRAWS, audit_each, checked_count, is_small, unpacked
from causalexempt.audits.draws import Draws, at_each
from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import summed
from causalexempt.audits.request import Request, checked_request
from causalexempt.audits.sampling.influence import sampled_influence
from causalexempt.errors import CausalExemptError
from causalexempt.results.audit import PosteriorAudit
from causalexempt.results.estimate import Estimate, PosteriorEstimate
from causalexempt.results.uncertainty import Bracket, ReplicateInterval
from causalexempt.scm.api import SCM
from causalexempt.scm.assumptions import assumption_notes, confounder_notes
from causalexempt.scm.grid import NotEnumerableError

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior


def total_bias(
    scm: SCM | Posterior, *, num_draws: int | None = None, seed: int = 0, n_jobs: int | None = None
) -> Estimate:
    """Total bias, ``I(Z; (Y, U))``, in bits (Dutta et al., Definition 4).

    Z is the group, Y the decision and U the latents. It is 0 exactly when Y is counterfactually
    fair.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    num_draws : int, optional
        Posterior draws to use: by default 400 if the model's worlds can be listed, and otherwise
        200.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.

    Returns
    -------
    Estimate
        ``value`` in bits, and ``interval()``. For a posterior it is a ``PosteriorEstimate``.

    Raises
    ------
    CausalExemptError
        If the model has no protected site or no output, or a parameter has no value.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 4.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> round(ce.total_bias(scm).value, 6)
    1.0
    """
    (result,) = audit_each(scm, (), num_draws=num_draws, seed=seed, n_jobs=n_jobs)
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
    """Counterfactual causal influence, ``E|h(Z, U) - h(Z', U)|`` (Dutta et al., Definition 3).

    It is the mean size of the change in the output h when a person keeps their latents U, and their
    group Z is replaced by an independent draw Z'.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model. Its output must be one number. Any threshold is ignored.
    num_draws : int, optional
        Posterior draws to use; 400 by default.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.

    Returns
    -------
    Estimate
        ``value`` in the output's units, and ``interval()``. For a posterior it is a
        ``PosteriorEstimate``.

    Raises
    ------
    CausalExemptError
        If the output is nominal or a vector, or a parameter has no value.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 3.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> round(ce.cci(scm).value, 6)
    0.5
    """
    record, model = unpacked(scm)
    request, count = (
        checked_request(model, seed=seed, n_jobs=n_jobs),
        checked_count(num_draws, record),
    )
    if not model.has_numeric_output:
        raise CausalExemptError(
            f"The output {model.output!r} is nominal or a vector, so a distance between two "
            "outputs means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    draws, notes = (
        Draws.of(record, count or EXACT_DRAWS),
        [*confounder_notes(model), *assumption_notes(model, model.output_sources)],
    )
    error: Bracket | ReplicateInterval
    try:
        if not is_small(request, draws):
            raise NotEnumerableError
        values, method = (
            np.array(draws.each(partial(at_each, _listed_influence), request, n_jobs)[1]),
            "exact",
        )
        error = summed(values.max())
    except NotEnumerableError:
        (values, error), method = sampled_influence(request, draws), "sampled"
    if record is None:
        fields = {
            "value": float(values[0]),
            "notes": tuple(notes),
            "_uncertainty": {"value": error},
        }
        return Estimate(method=method, **fields)  # type: ignore[arg-type]
    reach = error.interval(0.95)[1] - error.value
    return PosteriorEstimate(
        method=method, **draws.summary({"value": values}, {"value": reach}, notes)
    )


def _listed_influence(request: Request) -> float:
    return enumerate_worlds(request.model, ()).cci

"""``ce.total_bias`` and ``ce.cci``: the group's whole influence, with nothing exempt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from causalexempt.audits.api import audit_bits
from causalexempt.audits.query import unpacked
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.bits import Spread
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.estimate import Estimate, PosteriorEstimate
from causalexempt.scm.api import SCM

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior


def total_bias(
    scm: SCM | Posterior,
    *,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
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
    time_limit : float, optional
        Seconds after which to return the best result so far, with wider intervals. A first rough
        estimate is always finished.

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
    result = audit_bits(
        scm, (), num_draws=num_draws, seed=seed, n_jobs=n_jobs, time_limit=time_limit
    )
    return _one_number(result, "total")


def cci(
    scm: SCM | Posterior,
    *,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Estimate:
    """Counterfactual causal influence, ``E|h(Z, U) - h(Z', U)|`` (Dutta et al., Definition 3).

    It is the mean size of the change in the output h when a person keeps their latents U, and their
    group Z is replaced by an independent draw Z'.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model. Its output must be one number. Any threshold is ignored.
    num_draws : int, optional
        Posterior draws to use: by default 400 if the model's worlds can be listed, and otherwise
        200.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the best result so far, with wider intervals. A first rough
        estimate is always finished.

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
    model = unpacked(scm)[1]
    model.site_names(model.output_sources, "output")
    if not model.has_numeric_output:
        raise CausalExemptError(
            f"The output {model.output!r} is nominal or a vector, so a distance between two "
            "outputs means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    result = audit_bits(
        scm, (), num_draws=num_draws, seed=seed, n_jobs=n_jobs, time_limit=time_limit
    )
    return _one_number(result, "cci")


def _one_number(result: Audit, name: str) -> Estimate:
    estimates = {"value": result.estimates[name]}
    parts: dict[str, Any] = {"estimates": estimates, "method": result.method, "notes": result.notes}
    if not isinstance(result, PosteriorAudit):
        return Estimate(**parts)
    draws = result.draws[[name]].rename({name: "value"})
    return PosteriorEstimate(
        spread=Spread(draws, {"value": result.simulation_error[name]}), **parts
    )

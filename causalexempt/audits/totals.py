"""``ce.total_bias`` and ``ce.cci``: the group's whole influence, with nothing exempt."""

from functools import partial
from typing import Any

from causalexempt.audits.bits import bits_notes, measure_bits
from causalexempt.audits.query import CausalQuery, checked_query
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.bits import Spread
from causalexempt.inference.posterior import Posterior
from causalexempt.results.calls import recorded
from causalexempt.results.estimate import Estimate, PosteriorEstimate
from causalexempt.scm.api import SCM


@recorded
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
    return _one_number(checked_query(scm, (), num_draws, seed, n_jobs, time_limit), "total")


@recorded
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
    query = checked_query(scm, (), num_draws, seed, n_jobs, time_limit)
    if not query.model.has_numeric_output:
        raise CausalExemptError(
            f"The output {query.model.output!r} is nominal or a vector, so a distance between two "
            "outputs means nothing. Use ce.total_bias, or an audit's flip_rate."
        )
    return _one_number(query, "cci")


def _one_number(query: CausalQuery, name: str) -> Estimate:
    bits = measure_bits(query)
    kind: Any = Estimate
    if bits.spread:
        draws = bits.spread.draws[[name]].rename({name: "value"})
        spread = Spread(draws, {"value": bits.spread.simulation_error[name]})
        kind = partial(PosteriorEstimate, spread=spread)
    notes = bits_notes(query, bits)
    return kind(estimates={"value": bits.estimates[name]}, method=bits.method, notes=notes)

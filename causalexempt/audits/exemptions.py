"""``ce.compare_exemptions`` and ``ce.feature_shares``: what exempting a feature would change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from causalexempt.audits.bits import bits_notes, listed_bits, measure_bits
from causalexempt.audits.draws import SAMPLED_DRAWS, credible
from causalexempt.audits.query import CausalQuery, checked_query, unpacked
from causalexempt.contrasts.shapley import Coalitions
from causalexempt.errors import CausalExemptError, as_list, as_names
from causalexempt.estimates.bits import Bits
from causalexempt.estimates.intervals import Quantity, Simulated, WeightedSum
from causalexempt.inference.posterior import Posterior
from causalexempt.results.calls import recorded
from causalexempt.results.exemptions import Exemptions, FeatureShares
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.model import Model
from causalexempt.work import progress

MAX_PLAYERS = 8


@recorded
def compare_exemptions(
    scm: SCM | Posterior,
    candidates: Iterable[Names] | Mapping[str, Names],
    *,
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: Names = (),
    people: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Exemptions:
    """Compute the non-exempt bias ``M*_NE`` for each candidate set of critical features.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    candidates : list or dict
        The sets to compare, each a site or a list of sites. A dict names them. Otherwise a set's
        name is its sites joined by commas, and the empty set is ``"none"``.
    method : {"auto", "exact", "sampled"}, default="auto"
        As for ``ce.audit``.
    tol : float, optional
        The accuracy in bits, as for ``ce.audit``.
    splits : {"best", "all"}, default="best"
        ``"all"`` solves every split of the latents, and sets none aside.
    ignore_latents : str or list of str, default=()
        Latents that are honest coin flips, as for ``ce.audit``.
    people : DataFrame, optional
        A table of people to audit, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws to use; 200 by default.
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
    Exemptions
        ``values`` has the bits by candidate, and ``interval`` takes a candidate's name.

    Raises
    ------
    CausalExemptError
        If there are no candidates, or as ``ce.audit`` does.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definition 7.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.compare_exemptions(scm, ["coding", ["coding", "aptitude"]]).values
    {'coding': 1.0, 'coding, aptitude': 0.0}
    """
    sets = _named_sets(unpacked(scm)[1], candidates, "candidates")
    named = sum(sets.values(), ())
    query = checked_query(
        scm, named, num_draws, seed, n_jobs, time_limit, tol, method, splits, ignore_latents, people
    )
    measured, provenance = _measure(query, sets.values())
    estimates = {
        name: bits.estimates["non_exempt"] for name, bits in zip(sets, measured, strict=True)
    }
    return Exemptions(estimates=estimates, candidates=sets, **provenance)


@recorded
def feature_shares(
    scm: SCM | Posterior,
    *,
    critical: Names = (),
    features: Iterable[Names] | Mapping[str, Names] | None = None,
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: Names = (),
    people: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> FeatureShares:
    """Share the non-exempt bias ``M*_NE`` among the features, by their Shapley values.

    A feature's share is the mean fall in ``M*_NE`` as that one is exempted, over every order of
    exempting them. It takes an audit for each subset of the features.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    critical : str or list of str, default=()
        The sites that are exempt from the start.
    features : list or dict, optional
        Up to 8 features or groups of them. A dict names the groups. By default it is every feature
        that is not critical.
    method : {"auto", "exact", "sampled"}, default="auto"
        As for ``ce.audit``.
    tol : float, optional
        The accuracy in bits, as for ``ce.audit``.
    splits : {"best", "all"}, default="best"
        ``"all"`` solves every split of the latents, and sets none aside.
    ignore_latents : str or list of str, default=()
        Latents that are honest coin flips, as for ``ce.audit``.
    people : DataFrame, optional
        A table of people to audit, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws to use; 200 by default.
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
    FeatureShares
        ``values`` has the bits by feature, and ``interval`` takes a feature's name.

    Raises
    ------
    CausalExemptError
        If there are no features or more than 8, or as ``ce.audit`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.feature_shares(scm).values
    {'coding': 0.0, 'aptitude': 1.0}
    """
    model = unpacked(scm)[1]
    base = model.site_names(critical, "critical")
    if features is None:
        features = [name for name in model.features if name not in base]
    players = _named_sets(model, features, "features")
    if len(players) > MAX_PLAYERS:
        raise CausalExemptError(
            f"Shares take an audit for each subset, so the limit is {MAX_PLAYERS} features, not "
            f'{len(players)}. Group them: features={{"work": ["hours", "job"], ...}}.'
        )
    coalitions = Coalitions(len(players))
    sets = [sum(compress(players.values(), inside), base) for inside in coalitions.inside.T]
    named = sum(players.values(), base)
    query = checked_query(
        scm, named, num_draws, seed, n_jobs, time_limit, tol, method, splits, ignore_latents, people
    )
    measured, provenance = _measure(query, sets)
    # A share is a fall in the bits.
    weights = dict(zip(players, -coalitions.shares(np.eye(len(sets))), strict=True))
    first, *_, last = (bits.estimates["non_exempt"] for bits in measured)
    return FeatureShares(
        estimates={name: weighted_sum(weights[name].tolist(), measured) for name in players},
        others={"non_exempt": first, "remaining": last},
        features=players,
        critical=base,
        **provenance,
    )


def weighted_sum(weights: Sequence[float], measured: Sequence[Bits], floor: float = 0) -> Quantity:
    """Of some audits' M*_NE. By Property 5 no feature's share is below 0, the default ``floor``."""
    terms = list(zip(weights, measured, strict=True))
    bounds = WeightedSum(
        tuple((weight, bits.estimates["non_exempt"]) for weight, bits in terms), floor
    )
    # A time limit may have stopped the audits at different draws.
    if len({bits.spread and bits.spread.draws["non_exempt"].size for bits in measured}) > 1:
        return bounds
    total = np.zeros(1)
    error = 0.0
    # The audits share their draws, so what the parameters do to all of them cancels.
    for weight, bits in terms:
        if bits.spread is None:
            return bounds
        total = total + weight * bits.spread.draws["non_exempt"].values
        error += abs(weight) * bits.spread.simulation_error["non_exempt"]
    share = Simulated.of_draws(total.clip(floor), error, error)
    if all(bits.converged for bits in measured):
        share = credible(total.clip(floor), error)
    return replace(share, value=bounds.value, floor=floor)


def _named_sets(
    model: Model, sets: Iterable[Names] | Mapping[str, Names], argument: str
) -> dict[str, tuple[str, ...]]:
    if not isinstance(sets, Mapping):
        members = [as_names(names, argument) for names in as_list(sets)]
        sets = {", ".join(names) or "none": names for names in members}
    if not sets:
        raise CausalExemptError(f"{argument} is empty, so there is nothing to compare.")
    return {str(name): model.site_names(names, argument) for name, names in sets.items()}


def _measure(
    query: CausalQuery, sets: Iterable[tuple[str, ...]]
) -> tuple[list[Bits], dict[str, Any]]:
    """The bits of each set, and how they were made.

    The query has the sites of all sets as critical. So all are audited in one world, with any
    confounder that one of them reads.
    """
    sets = [query.model.with_indicators(dict.fromkeys(sites)) for sites in sets]
    # Exact and sampled audits would by default go through different draws.
    count = query.num_draws or SAMPLED_DRAWS
    query = replace(query, critical=(), num_draws=count, simulations={})
    # One listing serves all sets, if it is small enough.
    measured = []
    if len(sets) > 1 and query.method != "sampled":
        measured = listed_bits(replace(query, method="auto"), sets)
    notes: list[str] = []
    with progress("Auditing", len(sets)) as advance:
        for done, sites in enumerate(sets):
            part = replace(query, critical=sites)
            if done == len(measured):
                measured.append(measure_bits(part.for_share(1 / (len(sets) - done))))
            notes += bits_notes(part, measured[done])
            advance(1)
    how = "exact" if all(bits.method == "exact" for bits in measured) else "sampled"
    return measured, {
        "method": "posterior" if query.record else how,
        "converged": all(bits.converged for bits in measured),
        "notes": tuple(dict.fromkeys(notes)),
    }

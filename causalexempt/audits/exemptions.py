"""``ce.compare_exemptions`` and ``ce.feature_shares``: what exempting a feature would change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import SAMPLED_DRAWS, audit_each, unpacked
from causalexempt.audits.proxies import shapley_weight
from causalexempt.errors import CausalExemptError, as_list, as_names, check_known
from causalexempt.information.splits import every_split
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.exemptions import Exemptions, FeatureShares
from causalexempt.results.uncertainty import Credible, Uncertainty, WeightedSum
from causalexempt.scm.api import SCM, Names

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

MAX_PLAYERS = 8


def compare_exemptions(
    scm: SCM | Posterior, candidates: Iterable[Names] | Mapping[str, Names], **options: Any
) -> Exemptions:
    """Compute the non-exempt bias ``M*_NE`` for each candidate set of critical features.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    candidates : list or dict
        The sets to compare, each a site or a list of sites. A dict names them. Otherwise a set's
        name is its sites joined by commas, and the empty set is ``"none"``.
    **options
        Any of ``ce.audit``'s ``method``, ``tol``, ``splits``, ``ignore_latents``, ``people``,
        ``num_draws``, ``seed``, ``n_jobs`` and ``time_limit``. For a posterior, ``num_draws`` is
        200 by default.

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
    sets = _named_sets(scm, candidates, "candidates")
    audits = dict(zip(sets, _audit_each(scm, list(sets.values()), options), strict=True))
    return Exemptions(
        values={name: result.non_exempt for name, result in audits.items()},
        candidates=sets,
        _uncertainty={name: result._uncertainty["non_exempt"] for name, result in audits.items()},
        **_provenance(list(audits.values())),
    )


def feature_shares(
    scm: SCM | Posterior,
    *,
    critical: Names = (),
    features: Iterable[Names] | Mapping[str, Names] | None = None,
    **options: Any,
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
    **options
        As for ``ce.compare_exemptions``.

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
    general = [name for name in model.features if name not in base]
    players = _named_sets(scm, general if features is None else features, "features")
    if len(players) > MAX_PLAYERS:
        raise CausalExemptError(
            f"Shares take an audit for each subset, so the limit is {MAX_PLAYERS} features, not "
            f'{len(players)}. Group them: features={{"work": ["hours", "job"], ...}}.'
        )
    subsets = [subset for subset, _ in every_split(list(players))]
    exempted = [[*base, *(site for name in subset for site in players[name])] for subset in subsets]
    audits = _audit_each(scm, exempted, options)

    count, values, uncertainty = len(players), {}, {}
    for name in players:
        weights = [
            -shapley_weight(len(subset) - 1, count)
            if name in subset
            else shapley_weight(len(subset), count)
            for subset in subsets
        ]
        terms = list(zip(weights, audits, strict=True))
        # By Property 5 no share is negative, so anything below 0 is error.
        values[name] = max(sum(weight * result.non_exempt for weight, result in terms), 0.0)
        uncertainty[name] = _weighted_sum(terms)
    return FeatureShares(
        values=values,
        features=players,
        critical=base,
        non_exempt=audits[0].non_exempt,
        remaining=audits[-1].non_exempt,
        _uncertainty=uncertainty,
        **_provenance(audits),
    )


def _weighted_sum(terms: Sequence[tuple[float, Audit]]) -> Uncertainty:
    if terms[0][1].draws is None:
        return WeightedSum(tuple((w, result._uncertainty["non_exempt"]) for w, result in terms))
    # The audits share their draws, so what the parameters do to all of them cancels.
    total = sum(weight * result.draws["non_exempt"] for weight, result in terms)
    errors = (abs(w) * r.simulation_error["non_exempt"] for w, r in terms if not r.converged)  # type: ignore[attr-defined]
    return Credible(
        tuple(np.maximum(total, 0).values.ravel().tolist()), error := sum(errors), error
    )


def _named_sets(
    scm: SCM | Posterior, sets: Iterable[Names] | Mapping[str, Names], argument: str
) -> dict[str, tuple[str, ...]]:
    if not isinstance(sets, Mapping):
        members = [as_names(names, argument) for names in as_list(sets)]
        sets = {", ".join(names) or "none": names for names in members}
    if not sets:
        raise CausalExemptError(f"{argument} is empty, so there is nothing to compare.")
    return {str(name): unpacked(scm)[1].site_names(names, argument) for name, names in sets.items()}


def _audit_each(
    scm: SCM | Posterior, sets: Sequence[Names], options: Mapping[str, Any]
) -> list[Audit]:
    taken = [*signature(audit_each).parameters][3:]
    check_known(options, taken, kind="option", argument="options")
    if unpacked(scm)[0] is not None and options.get("num_draws") is None:
        # Exact and sampled audits would otherwise go through different draws.
        options = {**options, "num_draws": SAMPLED_DRAWS}
    return audit_each(scm, (), [as_names(sites, "critical") for sites in sets], **options)


def _provenance(audits: Sequence[Audit]) -> dict[str, Any]:
    method = "exact" if all(result.method == "exact" for result in audits) else "sampled"
    notes = [note for result in audits for note in result.notes]
    fitted = [result for result in audits if isinstance(result, PosteriorAudit)]
    method = "posterior" if fitted else method
    if errors := [result.simulation_error["non_exempt"] for result in fitted if result.converged]:
        notes.append(
            f"The intervals leave out a simulation error of up to {max(errors):.1g} bits for each "
            "audit that converged."
        )
    return {
        "method": method,
        "converged": all(result.converged for result in audits),
        "notes": tuple(dict.fromkeys(notes)),
    }

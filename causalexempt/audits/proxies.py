"""``ce.proxies``: which features carry a causal model's unexplained gap."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.means.gaps import MEAN_DRAWS, GroupStatistic
from causalexempt.audits.means.population import LISTED_RUNS, Population, WeightedSample
from causalexempt.audits.query import checked_query
from causalexempt.contrasts.shapley import Coalitions
from causalexempt.estimates.gaps import DIRECT, Proxy
from causalexempt.estimates.intervals import Simulated
from causalexempt.inference.posterior import Posterior
from causalexempt.results.calls import recorded
from causalexempt.results.proxies import Proxies
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.assumptions import input_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.values.sites import with_ancestors, without

# Up to so many carriers, all subsets are run: of simulated people, and of listed ones.
_FEW = 4
_FEW_IF_LISTED = 12


@recorded
def proxies(
    scm: SCM | Posterior,
    *,
    critical: Names,
    reference: Any = None,
    favourable: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Proxies:
    """How much of each group's unexplained gap each feature carries.

    Each mechanism that reads the group, and is not critical, sees either the person's own group or
    the reference. The features' Shapley values add up to the unexplained gap.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    critical : str or list of str
        The sites that the business needs. They keep their values.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``. Without it, a gap
        is in the mean, or in the share with the later of two values.
    num_draws : int, optional
        Posterior draws to use; 100 by default.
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
    Proxies
        Its frame ``proxies`` has ``accounts_for`` by group and feature, with 95% intervals.

    Raises
    ------
    CausalExemptError
        If a name is not the model's, or the output has no mean.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.proxies(scm, critical="coding").proxies["accounts_for"].to_dict()
    {(1, 'aptitude'): 1.0, (1, '(direct)'): 0.0}
    """
    query = checked_query(scm, critical, num_draws, seed, n_jobs, time_limit)
    model = query.model
    contrast = TwinContrast.of(query, reference, favourable)
    carriers = _carriers(model, query.critical)
    statistic = _Shares(contrast, query, carriers, all_subsets=True)
    population = Population.of(query, MEAN_DRAWS)
    means = None
    if len(carriers) <= _FEW_IF_LISTED:
        with suppress(NotEnumerableError):
            means = population.listed(statistic, 4 * LISTED_RUNS)
    if means is None:
        statistic = replace(statistic, all_subsets=len(carriers) <= _FEW)
        means = population.simulated(statistic)

    idle = set(model.features) - {*query.critical, *model.protected, *model.indicators}
    names = [*(name for name in model.sites if name in carriers or name in idle), DIRECT]
    shares = []
    for place, group in enumerate(contrast.others):
        carried = {name: means[index, place] for index, name in enumerate(carriers)}
        levels = contrast.levels[group]
        shares += [Proxy(levels, name, carried.get(name, Simulated(0.0))) for name in names]
    return Proxies(
        contrast=contrast.as_measured(means.values[-2]),
        method=means.method,
        all_subsets=statistic.all_subsets,
        num_draws=len(means.draws.draws) if query.record else None,
        seed=query.seed,
        notes=query.notes(
            model.output_sources, *input_notes(model, model.protected), *means.draws.notes
        ),
        shares=tuple(shares),
    )


def _carriers(model: Model, critical: tuple[str, ...]) -> dict[str, list[str]]:
    """By feature, the sites whose mechanisms read the group and reach the output unexempted."""
    graph = without(model.graph, (*critical, *model.protected))

    def behind(sites: tuple[str, ...]) -> set[str]:
        return with_ancestors(graph, [name for name in sites if name in graph])

    # Probes can miss an edge that passes through Python, so then any site may read the group.
    readers = set(graph)
    if model.structure.traced:
        readers = {child for name in model.protected for child in model.graph.successors(name)}
        readers &= behind(model.output_sources)
    last = set() if model.predictor else behind(model.output_sources) - behind(model.features)
    owners = {indicator: name for name, (indicator, _) in model.blanks.items()}
    carriers: dict[str, list[str]] = {}
    for name in (name for name in model.sites if name in readers):
        carriers.setdefault(DIRECT if name in last else owners.get(name, name), []).append(name)
    if model.predictor and set(model.protected) & set(model.features) - set(critical):
        carriers[DIRECT] = []
    return carriers


@dataclass(frozen=True)
class _Shares(GroupStatistic):
    """Without ``all_subsets``, each person meets the carriers in a random order of their own."""

    carriers: Mapping[str, list[str]]
    all_subsets: bool

    @property
    def runs(self) -> int:  # type: ignore[override]
        count = len(self.carriers)
        return len(self.contrast.others) * (2**count if self.all_subsets else count + 1)

    def totals(self, sample: WeightedSample) -> np.ndarray:
        count = len(self.carriers)
        if self.all_subsets:
            coalitions = Coalitions(count)
            sees = coalitions.inside[..., None, None]
        else:
            assert sample.rng is not None
            places = sample.rng.random((count, len(sample.weights))).argsort(axis=0)
            coalitions = Coalitions(count, places[:, None])
            sees = coalitions.inside
        totals = []
        for group in self.contrast.others:
            outcomes = self._outcomes(sample, group, sees)
            changes = self.contrast.change(sample.model, outcomes, outcomes[0])
            off_binary, squares = self.moments(outcomes, outcomes[0])
            counted = self.contrast.membership(sample, group[None])[0]
            terms = *coalitions.shares(changes), changes[-1], off_binary.sum(axis=0), squares[-1]
            totals.append(sample.totals(counted, *terms))
        return np.stack(totals, axis=1)

    def _outcomes(self, sample: WeightedSample, group: int, sees: np.ndarray) -> np.ndarray:
        """``(subset, draw, person)``, where ``sees`` says which carriers see the group."""
        model = sample.model
        groups = self.contrast.groups
        reference = self.contrast.reference
        done = {}
        if self.query.critical:
            done = sample.run(groups.assign(np.array(group)), self.query.critical)
        seen = {
            name: groups.assign(np.where(inside, group, reference))
            for name, inside in zip(self.carriers, sees, strict=True)
        }
        owners = {site: name for name, sites in self.carriers.items() for site in sites}
        for site in filter(owners.__contains__, model.sites):
            done |= sample.run(seen[owners[site]] | done, [site])
        last = seen.get(DIRECT) or groups.assign(np.full((1, 1, 1), reference))
        return self.contrast.outcome(model, sample.run(last | done, model.output_sources))

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        return self.too_large(errors[:-2], means[-1])

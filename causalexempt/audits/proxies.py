"""``ce.proxies``: which features carry a model's unexplained gap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import checked_count, unpacked
from causalexempt.audits.averages import LISTED_RUNS, WeightedSample, listed, simulated
from causalexempt.audits.contrast import TwinContrast
from causalexempt.audits.draws import Draws
from causalexempt.audits.gaps import GroupQuestion
from causalexempt.audits.request import Request, checked_request
from causalexempt.results.gaps import DIRECT, Proxy
from causalexempt.results.proxies import Proxies, ProxyDetails
from causalexempt.results.uncertainty import Simulated
from causalexempt.scm.ancestry import with_ancestors, without
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.assumptions import assumption_notes, input_notes
from causalexempt.scm.grid import NotEnumerableError
from causalexempt.scm.model import Model

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

DRAWS = 100
# Up to so many carriers, all subsets are run: of simulated people, and of listed ones.
_FEW, _FEW_IF_LISTED = 4, 12


def proxies(
    scm: SCM | Posterior,
    *,
    critical: Names,
    reference: Any = None,
    favourable: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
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
        The decisions whose share is measured. By default, the one of two that reads like a yes, or
        else the later. A numeric output is measured by its mean.
    num_draws : int, optional
        Posterior draws to use; 100 by default.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.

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
    record, model = unpacked(scm)
    request = checked_request(model, critical, seed=seed, n_jobs=n_jobs)
    draws = Draws.of(record, checked_count(num_draws, record) or DRAWS)
    return find_proxies(request, TwinContrast.of(request, draws, reference, favourable), draws)


def find_proxies(request: Request, contrast: TwinContrast, draws: Draws) -> Proxies:
    model = request.model
    carriers = _carriers(model, request.critical)
    question = Shares(contrast, request.critical, Shares.read_by(request), carriers, True)
    try:
        if len(carriers) > _FEW_IF_LISTED:
            raise NotEnumerableError
        found = listed(request, question, draws, 4 * LISTED_RUNS)
    except NotEnumerableError:
        question = replace(question, all_subsets=len(carriers) <= _FEW)
        found = simulated(request, question, draws)
    idle = set(model.features) - {*request.critical, *model.protected, *model.indicators}
    names = [name for name in model.sites if name in carriers or name in idle]
    place, none = {name: at for at, name in enumerate(carriers)}, Simulated(0.0, 0.0, 1)
    rows = tuple(
        Proxy(contrast.levels[group], name, found[place[name], at] if name in place else none)
        for at, group in enumerate(contrast.others)
        for name in (*names, DIRECT)
    )
    notes = [*assumption_notes(model, model.output_sources), *input_notes(model, model.protected)]
    return Proxies(
        protected=model.protected,
        output=model.output_name,
        critical=request.named_critical,
        reference=contrast.reference_label,
        method=found.method,
        all_subsets=question.all_subsets,
        num_draws=len(found.draws.draws) if draws.record else None,
        seed=request.seed,
        notes=(*draws.problems, *notes, *draws.notes(model), *contrast.notes),
        details=ProxyDetails(scale=contrast.scale, proxies=rows),
        _uncertainty={},
    )


def _carriers(model: Model, critical: tuple[str, ...]) -> dict[str, list[str]]:
    """By feature, the sites whose mechanisms read the group and reach the output unexempted."""
    graph = without(model.graph, (*critical, *model.protected))

    def behind(sites: tuple[str, ...]) -> set[str]:
        return with_ancestors(graph, [name for name in sites if name in graph])

    readers = {child for name in model.protected for child in model.graph.successors(name)}
    # Probes can miss an edge that passes through Python, so then any site may read the group.
    readers = readers & behind(model.output_sources) if model.structure.traced else set(graph)
    last = set() if model.predictor else behind(model.output_sources) - behind(model.features)
    owners = {indicator: name for name, (indicator, _) in model.blanks.items()}
    found: dict[str, list[str]] = {}
    for name in (name for name in model.sites if name in readers):
        found.setdefault(DIRECT if name in last else owners.get(name, name), []).append(name)
    if model.predictor and set(model.protected) & set(model.features) - set(critical):
        found[DIRECT] = []
    return found


@dataclass(frozen=True)
class Shares(GroupQuestion):
    """Without ``all_subsets``, each person meets the carriers in a random order of their own.

    That is the estimator of Castro, Gomez and Tejada (2009).
    """

    carriers: Mapping[str, list[str]]
    all_subsets: bool

    @property
    def runs(self) -> int:  # type: ignore[override]
        count = len(self.carriers)
        return len(self.contrast.others) * (2**count if self.all_subsets else count + 1)

    def totals(self, sample: WeightedSample) -> np.ndarray:
        count, people, found = len(self.carriers), len(sample.weights), []
        if self.all_subsets:
            inside = (np.arange(2**count) >> np.arange(count)[:, None] & 1).astype(bool)
            sees = inside[:, :, None, None]
        else:
            assert sample.rng is not None
            ranks = sample.rng.random((count, people)).argsort(axis=0)[:, None, None]
            sees = ranks < np.arange(count + 1)[:, None, None]
        for group in self.contrast.others:
            outcomes = self._outcomes(sample, group, sees)
            changes = self.contrast.change(sample.model, outcomes, outcomes[0])
            if self.all_subsets:
                shares = [_shapley(changes, own, inside.sum(axis=0), count) for own in inside]
            else:
                steps = np.diff(changes, axis=0)
                shares = [np.take_along_axis(steps, own, axis=0)[0] for own in ranks]
            spread = (outcomes[-1] - outcomes.mean(axis=(0, -1))[:, None]) ** 2
            counted = self.contrast.membership(sample, group[None])[0]
            found.append(sample.totals(counted, *shares, changes[-1], spread))
        return np.stack(found, axis=1)

    def _outcomes(self, sample: WeightedSample, group: int, sees: np.ndarray) -> np.ndarray:
        """``(subset, draw, person)``, where ``sees`` says which carriers see the group."""
        model, groups, reference = sample.model, self.contrast.groups, self.contrast.reference
        done = sample.run(groups.assign(np.array(group)), self.critical) if self.critical else {}
        seen = {
            name: groups.assign(np.where(own, group, reference))
            for name, own in zip(self.carriers, sees, strict=True)
        }
        owners = {site: name for name, sites in self.carriers.items() for site in sites}
        for site in (site for site in model.sites if site in owners):
            done |= sample.run(seen[owners[site]] | done, [site])
        last = seen.get(DIRECT) or groups.assign(np.full((1, 1, 1), reference))
        return self.contrast.outcome(model, sample.run(last | done, model.output_sources))

    def means(self, totals: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return totals[1:] / totals[0]

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        return self.too_large(errors[:-1], means[-1])


def shapley_weight(others: int, players: int) -> float:
    """The weight of what a player adds to one subset of so many ``others``."""
    return 1 / (players * comb(players - 1, others))


def _shapley(values: np.ndarray, inside: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """One player's value, from those of all subsets along the first axis."""
    weights = [shapley_weight(size, count) for size in sizes[~inside]]
    return np.tensordot(weights, values[inside] - values[~inside], 1)

"""The people to check, beside others drawn from the posterior predictive distribution.

A column of any type becomes a few dozen bins, so that one test serves for all and is bounded.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.model import Model, tally_groups
from causalexempt.scm.values.sites import Values, take

# Limits on work. The test is valid at any of them.
MAX_COLUMNS = 64
_MAX_PEOPLE = 50_000
_MAX_NOISE_CELLS = 2**25
_DRAWS = 32
_BINS = 64
_SCORED_LEVELS = 8


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """One component of a site.

    Attributes
    ----------
    labels
        For a nominal column, each level, the commonest first. Otherwise each cut, as ``<= 2.5``.
    codes
        The bin of each real person, and then of each simulated one.
    """

    name: str
    site: str
    nominal: bool
    labels: Sequence[str]
    codes: np.ndarray

    @property
    def bins(self) -> int:
        if self.nominal:
            return len(self.labels)
        return len(self.labels) + 1

    @cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """Functions of the bin whose correlations are tested."""
        if self.nominal:
            levels = zip(self.labels[:_SCORED_LEVELS], np.eye(self.bins), strict=False)
            return {f"{self.name} {label}": indicator for label, indicator in levels}
        if self.bins <= 2:
            return {self.name: np.arange(self.bins, dtype=float)}
        return {self.name: self._ranks, f"extremes of {self.name}": self._ranks**2}

    @cached_property
    def curves(self) -> list[np.ndarray]:
        """Functions of the bin that a regression may use to adjust for this column."""
        if self.nominal or self.bins <= 2:
            return list(np.eye(self.bins)[:-1])
        normal = ndtri((self._ranks + 1) / 2)
        return [normal, normal**2, *(self._ranks**power for power in range(1, 6))][: self.bins - 1]

    @cached_property
    def _ranks(self) -> np.ndarray:
        """The middle rank of each bin, from -1 to 1."""
        counts = np.bincount(self.codes, minlength=self.bins)
        return (2 * counts.cumsum() - counts) / counts.sum() - 1


@dataclass(frozen=True)
class CheckedGroup:
    """The places of a group's real and simulated people in a column, and of its fitted rows.

    Attributes
    ----------
    sites
        Those that say who is in it.
    """

    name: str | None
    sites: tuple[str, ...]
    real: np.ndarray
    simulated: np.ndarray
    fitted: np.ndarray


class CheckedSamples:
    """Two samples, real and simulated, that have one distribution if the model is true.

    Attributes
    ----------
    people
        A row for each person, with NaN in missing cells. In ``columns`` the model has filled those.
    noise
        One draw of each person's noise given their row.
    held_out
        Whether the parameters were fitted to another table than these people.
    left_out
        Columns beyond ``MAX_COLUMNS``.
    seen
        The sites of the ``columns``, as a set that keeps their order.
    membership
        Each person's group as a column, if the model has groups.
    """

    def __init__(self, record: FitRecord, model: Model, table: Observations, seed: int) -> None:
        # A stream of its own: a table from ``scm.sample`` with this seed must not meet its noise.
        [rng] = np.random.default_rng(seed).spawn(1)
        self.model = model
        self.fitted = record.observations
        self.held_out = table is not self.fitted and bool(record.parameters and self.fitted)
        components = [
            (site, index)
            for site in model.sites.values()
            if site.name in table.values
            for index in np.flatnonzero(~np.isnan(table.values[site.name]).all(axis=0))
        ]
        wanted = list(dict.fromkeys([*(site.name for site, _ in components), *model.protected]))
        rows = _choose_rows(table.counts, rng)
        self.people = take(table.values, rows)
        self.noise = infer_noise(model, self.people, rows, 1, rng).noise[:, 0, :, 0]
        # Leaving out rows with gaps would bias the rest, whenever gaps depend on other columns.
        filled = model.structure.run(self.noise, model.inputs_in(self.people), wanted)
        simulations = _simulate(record, model, wanted, len(rows), rng)
        pooled = {}
        for name in wanted:
            cells = self.people.get(name, filled[name])
            real = np.where(np.isnan(cells), filled[name], cells)
            pooled[name] = np.concatenate([real, *(batch[name] for batch in simulations)])

        self.columns = []
        for site, index in components[:MAX_COLUMNS]:
            values = pooled[site.name][:, index]
            labels = model.levels.get(site.name, ())
            drawn_as_labels = site.nominal and site.size == len(site.latents)
            nominal = drawn_as_labels or (not site.latents and len(labels) > 2)
            bins = _levels(values, labels) if nominal else _cuts(values, len(rows), labels)
            self.columns.append(BinnedColumn(site.columns[index], site.name, nominal, *bins))
        self.seen = dict.fromkeys(column.site for column in self.columns).keys()
        self.left_out = [site.columns[index] for site, index in components[MAX_COLUMNS:]]

        total = len(pooled[wanted[0]])
        real, simulated = np.split(np.arange(total), [len(rows)])
        self.everyone = CheckedGroup(None, (), real, simulated, np.arange(len(self.fitted)))
        self.groups: list[CheckedGroup] = []
        if not model.protected:
            return
        protected = {name: pooled[name] for name in model.protected}
        groups = tally_groups(protected, np.ones(total), model.rounding)
        names = model.columns.row_names(groups.values)
        codes = groups.places(protected)
        bins = _levels(codes, [f"({name})" for name in names])
        self.membership = BinnedColumn("group", model.protected[0], True, *bins)
        fitted_codes = groups.places(self.fitted.values)
        for code, name in enumerate(names):
            members = [side[codes[side] == code] for side in (real, simulated)]
            members.append(np.flatnonzero(fitted_codes == code))
            self.groups.append(CheckedGroup(name, model.protected, *members))

    def known(self, group: CheckedGroup, sites: Iterable[str]) -> float:
        """The share of a group with a value for each of these sites, and for the group's own."""
        if not len(group.real):
            return 0.0
        return float(_complete(self.people, [*sites, *group.sites], group.real).mean())

    def size(self, group: CheckedGroup, sites: Iterable[str]) -> float:
        """How many people the group's sample is worth, once the error of the fit is allowed for.

        The fitted table is nearer to its own fit than a new sample is, so it needs no allowance.
        For new people, the fit errs by no more than a plain average of the fitted table would.
        """
        people = len(group.real)
        if not (self.held_out and people):
            return people
        complete = _complete(self.fitted.values, [*sites, *group.sites], group.fitted)
        behind = self.fitted.counts[group.fitted] @ complete
        return behind * people / (behind + people)


def _complete(values: Values, sites: Iterable[str], rows: np.ndarray) -> np.ndarray:
    complete = np.ones(len(rows), bool)
    for name in sites:
        complete &= name in values and ~np.isnan(values[name][rows]).all(axis=1)
    return complete


def _choose_rows(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The row of each person, or of a random ``_MAX_PEOPLE`` of them."""
    ends = counts.astype(np.int64).cumsum()
    chosen = np.sort(rng.choice(ends[-1], min(ends[-1], _MAX_PEOPLE), replace=False))
    return np.searchsorted(ends, chosen, side="right")


def _simulate(
    record: FitRecord, model: Model, wanted: list[str], people: int, rng: np.random.Generator
) -> list[Values]:
    """A batch for each of some draws. Ten simulated people to a real one add 5% to an error."""
    draws = record.thinned(_DRAWS)
    total = np.clip(10 * people, 20_000, 120_000) if model.structure.vectorised else 8_000
    rows = model.structure.noise_size
    batch = max(min(total // len(draws), _MAX_NOISE_CELLS // max(rows, 1)), 1)
    return [
        model.with_parameters(record.at(*draw)).structure.run(
            rng.standard_normal((rows, batch)), {}, wanted
        )
        for draw in draws
    ]


def _levels(values: np.ndarray, labels: Sequence[Hashable]) -> tuple[list[str], np.ndarray]:
    """The labels and the codes of a nominal column."""
    whole = np.nan_to_num(values, nan=-1).astype(np.int64)
    levels, index, counts = np.unique(whole, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    label_of = dict(enumerate(labels))
    names = [f"= {label_of.get(level, level)}" for level in levels[order[:_BINS]]]
    if len(levels) > _BINS:
        names.append("at a rarer level")
    return names, np.minimum(np.argsort(order), _BINS)[index]


def _cuts(
    values: np.ndarray, people: int, labels: Sequence[Hashable]
) -> tuple[list[str], np.ndarray]:
    """The labels and the codes of an ordered column, whose first values are of real ``people``."""
    ranked = np.sort(values[np.isfinite(values)])
    # Values that differ only by the digits that a file keeps must fall on one side of each cut.
    margin = 1e-6 * np.minimum(np.abs(ranked[1:]), ranked.std() if len(ranked) else 0)
    gaps = np.flatnonzero(np.diff(ranked) > margin)
    if len(gaps) >= _BINS:
        near = np.searchsorted(gaps, np.arange(1, _BINS) * len(ranked) / _BINS)
        gaps = gaps[np.unique(np.clip([near - 1, near], 0, len(gaps) - 1))]
        gaps = gaps[np.diff(gaps, prepend=-2) > 1]
    cuts = _between_roundings((ranked[gaps] + ranked[gaps + 1]) / 2, values[:people])
    below = np.unique(np.searchsorted(ranked, cuts, side="right"))
    tops = ranked[below[(below > 0) & (below < len(ranked))] - 1]
    names = [f"<= {labels[int(top)] if labels else format(top, '.5g')}" for top in tops]
    return names, np.searchsorted(tops, values)


def _between_roundings(cuts: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Move a cut that lies between two repeated values to halfway.

    A grade kept to one decimal is then compared with a continuous model as if that were rounded.
    """
    values, counts = np.unique(real[np.isfinite(real)], return_counts=True)
    repeated = counts > 1
    # So few values are not the rounding of anything that a continuous model describes.
    if len(values) < 8 or repeated.sum() < 2:
        return cuts
    after = np.clip(np.searchsorted(values, cuts), 1, len(values) - 1)
    low = values[after - 1]
    high = values[after]
    rounded = (low < cuts) & (cuts < high) & repeated[after - 1] & repeated[after]
    rounded &= np.isclose(high - low, np.median(np.diff(values[repeated])), rtol=0.5, atol=0)
    return np.where(rounded, (low + high) / 2, cuts)

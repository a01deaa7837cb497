"""The people to check, beside others drawn from the posterior predictive distribution."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from causalexempt.inference.checks.columns import CheckedColumn, nominal_column, ordered_column
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.protected import tally_groups
from causalexempt.scm.values.sites import Values, take

MAX_PEOPLE = 50_000
MAX_COLUMNS = 64
_DRAWS = 32
_MAX_NOISE_CELLS = 2**25


@dataclass(frozen=True)
class CheckedGroup:
    """Which of the real people, the simulated people and the fitted rows are in a group."""

    name: str | None
    real: np.ndarray
    simulated: np.ndarray
    fitted: np.ndarray


@dataclass(frozen=True)
class CheckedTable:
    """Two samples that have one distribution if the model is true.

    Attributes
    ----------
    people
        A row for each person, with NaN in missing cells. In ``columns`` the model has filled those.
    noise
        One draw of each person's noise given their row.
    fitted
        The table behind the parameters, if the people are not that table.
    left_out
        Columns beyond ``MAX_COLUMNS``.
    """

    people: Values
    noise: np.ndarray
    columns: list[CheckedColumn]
    membership: CheckedColumn
    everyone: CheckedGroup
    groups: list[CheckedGroup]
    fitted: Observations | None
    left_out: list[str]

    def known(self, group: CheckedGroup, sites: Iterable[str]) -> float:
        """The share of a group with a value for each of these sites."""
        if not len(group.real):
            return 0.0
        return float(_complete(self.people, sites, group.real).mean())

    def size(self, group: CheckedGroup, sites: Iterable[str]) -> float:
        """How many people the group's sample is worth, once the error of the fit is allowed for.

        The fitted table is nearer to its own fit than a new sample is, so it needs no allowance.
        For new people, the fit errs by no more than a plain average of the fitted table would.
        """
        if self.fitted is None or not len(group.real):
            return len(group.real)
        complete = _complete(self.fitted.values, sites, group.fitted)
        behind = float(self.fitted.counts[group.fitted] @ complete)
        return behind * len(group.real) / (behind + len(group.real))


def gather(record: FitRecord, model: Model, observations: Observations, seed: int) -> CheckedTable:
    # A stream of its own: a table from ``scm.sample`` with this seed must not meet its own noise.
    (rng,) = np.random.default_rng(seed).spawn(1)
    seen = [
        (site, index)
        for site in model.sites.values()
        if site.name in observations.values
        for index in np.flatnonzero(~np.isnan(observations.values[site.name]).all(axis=0))
    ]
    wanted = list(dict.fromkeys([*(site.name for site, _ in seen), *model.protected]))
    rows = _choose(observations.counts, rng)
    people = take(observations.values, rows)
    noise = infer_noise(model, people, rows, 1, rng).noise[:, 0, :, 0]
    # Leaving out rows with gaps would bias the rest, whenever gaps depend on other columns.
    real = {
        name: np.where(np.isnan(people[name]), drawn, people[name]) if name in people else drawn
        for name, drawn in model.structure.run(noise, model.inputs_in(people), wanted).items()
    }
    simulated = _simulate(record, model, wanted, len(rows), rng)
    columns = [
        (nominal_column if _is_nominal(model, site.name) else ordered_column)(
            site.columns[index],
            (site.name,),
            real[site.name][:, index],
            simulated[site.name][:, index],
            model.levels.get(site.name, ()),
        )
        for site, index in seen[:MAX_COLUMNS]
    ]
    membership, everyone, groups = _groups(model, real, simulated, record.observations)
    held_out = (
        observations is not record.observations and record.parameters and len(record.observations)
    )
    return CheckedTable(
        people=people,
        noise=noise,
        columns=columns,
        membership=membership,
        everyone=everyone,
        groups=groups,
        fitted=record.observations if held_out else None,
        left_out=[site.columns[index] for site, index in seen[MAX_COLUMNS:]],
    )


def _complete(values: Values, sites: Iterable[str], rows: np.ndarray) -> np.ndarray:
    complete = np.ones(len(rows), bool)
    for name in sites:
        complete &= name in values and ~np.isnan(values[name][rows]).all(axis=1)
    return complete


def _is_nominal(model: Model, name: str) -> bool:
    site = model.sites[name]
    return (site.nominal and site.size == len(site.latents)) or (
        not site.latents and len(model.levels.get(name, ())) > 2
    )


def _choose(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The row of each person, or of a random ``MAX_PEOPLE`` of them."""
    ends = counts.astype(np.int64).cumsum()
    total = int(ends[-1])
    chosen = np.arange(total) if total <= MAX_PEOPLE else rng.choice(total, MAX_PEOPLE, False)
    return np.searchsorted(ends, np.sort(chosen), side="right")


def _simulate(
    record: FitRecord, model: Model, wanted: list[str], people: int, rng: np.random.Generator
) -> Values:
    structure, draws = model.structure, record.thinned(_DRAWS)
    size = int(np.clip(10 * people, 20_000, 120_000)) if structure.vectorised else 8_000
    each = max(min(size // len(draws), _MAX_NOISE_CELLS // max(structure.noise_size, 1)), 1)
    parts = [
        model.with_parameters(record.at(*draw)).structure.run(
            rng.standard_normal((structure.noise_size, each)), {}, wanted
        )
        for draw in draws
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in wanted}


def _groups(
    model: Model, real: Values, simulated: Values, fitted: Observations
) -> tuple[CheckedColumn, CheckedGroup, list[CheckedGroup]]:
    if not model.protected:
        sizes = [len(next(iter(own.values()))) for own in (real, simulated)] + [len(fitted)]
        nobody = nominal_column("group", (), np.zeros(sizes[0]), np.zeros(sizes[1]), [])
        return nobody, CheckedGroup(None, *map(np.arange, sizes)), []
    pooled = {name: np.concatenate([real[name], simulated[name]]) for name in model.protected}
    people = len(real[model.protected[0]])
    total = len(pooled[model.protected[0]])
    found = tally_groups(pooled, np.ones(total), model.rounding)
    codes, behind = found.places(pooled), found.places(fitted.values)
    names = model.columns.row_names(found.values)
    sides = codes[:people], codes[people:], behind
    return (
        nominal_column("group", model.protected, *sides[:2], [f"({name})" for name in names]),
        CheckedGroup(None, *(np.arange(len(side)) for side in sides)),
        [
            CheckedGroup(name, *(np.flatnonzero(side == code) for side in sides))
            for code, name in enumerate(names)
        ],
    )

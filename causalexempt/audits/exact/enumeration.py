"""Run a finite model in every world: each group, with each setting of the latents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import prod

import numpy as np

from causalexempt.audits.draws import stacked_draws
from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.information.non_exempt import Worlds
from causalexempt.information.splits import SplitTables
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.twins import Twins, make_twins
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.structural import probe_noise
from causalexempt.scm.values.rounding import distinct, row_codes, symbols
from causalexempt.work import progress

MAX_WORLDS = 2**25
# The path-specific measure runs each world once for each group.
MAX_RUNS = 2**28
MAX_SLOW_RUNS = 2**20
_MAX_DISTINCT_CELLS = 2**24


@dataclass(frozen=True)
class Enumeration:
    """Symbols for the decision and for some sets of sites, with an axis for each cause.

    Attributes
    ----------
    names
        The latent on each axis after the first. One that has a single setting has no axis.
    distances
        The mean ``cci`` and ``path_specific``, which are NaN where they are not defined.
    """

    worlds: Worlds
    names: tuple[str, ...]
    decision: np.ndarray
    critical: np.ndarray
    extra: Mapping[str, np.ndarray]
    distances: np.ndarray

    def axes(self, leaving_out: Sequence[str] = ()) -> list[int]:
        return [axis for axis, name in enumerate(self.names, 1) if name not in leaving_out]

    def given(self, sites: Sequence[str]) -> Enumeration:
        """The same worlds, with some of the extra sites among the critical ones."""
        if not sites:
            return self
        codes = distinct([self.critical, *map(self.extra.__getitem__, sites)])[0]
        return replace(self, critical=np.broadcast_to(codes, self.critical.shape))

    def codes(self, causes: Sequence[int]) -> np.ndarray:
        """A number for each setting of these causes, in every world."""
        shape = [size if axis in causes else 1 for axis, size in enumerate(self.decision.shape)]
        codes = np.arange(prod(shape), dtype=np.min_scalar_type(prod(shape)))
        return np.broadcast_to(codes.reshape(shape), self.decision.shape)

    def tables(self, latents: Sequence[int]) -> SplitTables:
        variables = (self.decision, self.critical)
        return SplitTables(*(self.worlds.table(variable, [0, *latents]) for variable in variables))

    @property
    def is_reached(self) -> bool:
        """Whether the group changes anyone's critical sites."""
        return bool((self.critical != self.critical[0]).any())

    @property
    def flip_rate(self) -> float:
        flips = (self.decision != self.decision[0]).any(axis=0).ravel()
        return min(float(self.worlds.weights(self.worlds.latents)[flips].sum()), 1.0)


def enumerate_worlds(
    query: CausalQuery, sets: Sequence[Sequence[str]], draws: Sequence[Draw]
) -> list[Enumeration]:
    """Definition 2, in full: Y = h(Z, U) and X_c for every value of (Z, U).

    There is an answer for each of the ``draws``, which are run together. Each site of the ``sets``
    is listed too. It raises ``NotEnumerableError``, before allocating, if the worlds are too many.
    """
    model = query.model
    critical = query.critical
    extra = dict.fromkeys(chain(*sets))
    latents = model.structure.reached(model.latents, [*model.output_sources, *critical, *extra])
    theta = stacked_draws(draws)
    grid = Grid(model.structure, latents, theta)
    groups = model.groups_in(theta)
    count = len(groups)
    variables = [critical, *([name] for name in extra)]
    roundings = [model.output_rounding, *map(model.rounding_of, variables)]

    def look(noise: np.ndarray) -> tuple[Twins, np.ndarray]:
        twins = make_twins(model, groups, grid.run, noise, [*critical, *extra])
        return twins, np.stack([twins.causal_influence(), twins.path_specific(critical)])

    def sweep() -> list[Enumeration]:
        _check_size(model, count, grid.size)
        shape = grid.shape
        probabilities = list(map(grid.probabilities, range(grid.draws)))
        # Each chunk's distinct rows of each variable. The codes are places among those of all.
        met: list[list[np.ndarray]] = [[] for _ in roundings]
        codes = np.empty((len(met), count, grid.draws, grid.size), np.int32)
        distances = np.zeros((2, grid.draws))
        with progress("Enumerating worlds", grid.size) as advance:
            for people, noise, weights in grid.chunks(model.structure.chunk // count):
                twins, by_person = look(noise.reshape(len(noise), grid.draws, weights.shape[-1]))
                distances += np.vecdot(by_person, weights)
                arrays = [twins.decision, *map(twins.columns, variables)]
                for seen, target, array in zip(met, codes, arrays, strict=True):
                    places, rows = row_codes(array)
                    target[..., people] = places + sum(map(len, seen))
                    seen.append(rows)
                if sum(map(np.size, chain(*met))) > _MAX_DISTINCT_CELLS:
                    raise NotEnumerableError(
                        "The output and the critical sites take too many distinct values to list."
                    )
                advance(weights.shape[-1])
        listed = []
        for seen, rounding, places in zip(met, roundings, codes, strict=True):
            numbers = symbols(np.concatenate(seen), rounding)
            numbers = numbers.astype(np.min_scalar_type(numbers.max()))
            listed.append(numbers[places].reshape(count, grid.draws, *shape))
        listings = []
        for draw, marginals in enumerate(probabilities):
            causes = {
                latent.name: shares
                for latent, shares in zip(latents, marginals, strict=True)
                if len(shares) > 1
            }
            worlds = Worlds([groups.shares.reshape(count, -1)[:, draw], *causes.values()])
            settings = [slice(len(shares)) if len(shares) > 1 else 0 for shares in marginals]
            decision, x_c, *others = (array[:, draw, *settings] for array in listed)
            by_site = dict(zip(extra, others, strict=True))
            listings.append(
                Enumeration(worlds, tuple(causes), decision, x_c, by_site, distances[:, draw])
            )
        return listings

    # A small sample meets most CDF values, so the size is known early and one sweep is the rule.
    sample = 512 if model.structure.vectorised else 16
    probes = probe_noise(model.structure, seed=1)[:, : max(sample // count, 4)]
    look(probes[:, None].repeat(grid.draws, axis=1))
    return grid.settle(sweep)


def _check_size(model: Model, groups: int, settings: int) -> None:
    structure = model.structure
    runs = MAX_RUNS if structure.vectorised else min(MAX_SLOW_RUNS * structure.plate_size, MAX_RUNS)
    limit = min(MAX_WORLDS, runs // groups)
    if groups * settings > limit:
        count = f"{groups * settings:,}" if settings < 10**15 else "10^15"
        raise NotEnumerableError(
            f"The state space has at least {count} worlds ({groups} groups, {len(model.latents)} "
            f"latents), and the limit for an exact audit of this model is {limit:,}."
        )

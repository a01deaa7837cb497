"""Run a finite model in every world: each group, with each setting of the latents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.information.non_exempt import Worlds
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.twins import Twins, make_twins
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.structural import probe_noise
from causalexempt.scm.values.rounding import Codebook, distinct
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

    @property
    def flip_rate(self) -> float:
        flips = (self.decision != self.decision[0]).any(axis=0).ravel()
        return min(float(self.worlds.weights(self.worlds.latents)[flips].sum()), 1.0)


def enumerate_worlds(query: CausalQuery, *sets: Sequence[str]) -> Enumeration:
    """Definition 2, in full: Y = h(Z, U) and X_c for every value of (Z, U).

    Each site of the ``sets`` is listed too.
    It raises ``NotEnumerableError``, before allocating, if the worlds are too many to list.
    """
    model = query.model
    critical = query.critical
    extra = dict.fromkeys(chain(*sets))
    latents = model.structure.reached(model.latents, [*model.output_sources, *critical, *extra])
    grid = Grid(model.structure, latents)
    groups = model.exact_groups
    variables = [critical, *([name] for name in extra)]

    def look(noise: np.ndarray) -> tuple[Twins, np.ndarray]:
        twins = make_twins(model, groups, grid.run, noise, [*critical, *extra])
        return twins, np.stack([twins.causal_influence(), twins.path_specific(critical)])

    def sweep() -> Enumeration:
        _check_size(model, len(groups), grid.size)
        probabilities = grid.probabilities
        size = grid.size
        books = [Codebook() for _ in range(len(variables) + 1)]
        codes = np.empty((len(books), len(groups), size), np.int32)
        distances = np.zeros(2)
        with progress("Enumerating worlds", size) as advance:
            for people, noise, weights in grid.chunks(max(model.structure.chunk // len(groups), 1)):
                twins, by_person = look(noise)
                distances += by_person @ weights
                arrays = [twins.decision, *map(twins.columns, variables)]
                for book, target, array in zip(books, codes, arrays, strict=True):
                    target[:, people] = book.add(array)
                if sum(book.cells for book in books) > _MAX_DISTINCT_CELLS:
                    raise NotEnumerableError(
                        "The output and the critical sites take too many distinct values to list."
                    )
                advance(len(weights))
        causes = {
            latent.name: shares
            for latent, shares in zip(latents, probabilities, strict=True)
            if len(shares) > 1
        }
        worlds = Worlds([groups.shares, *causes.values()])
        shape = [len(shares) for shares in worlds.marginals]
        roundings = [model.output_rounding, *map(model.rounding_of, variables)]
        decision, x_c, *others = (
            book.final(rounding)[provisional].reshape(shape)
            for book, rounding, provisional in zip(books, roundings, codes, strict=True)
        )
        by_site = dict(zip(extra, others, strict=True))
        return Enumeration(worlds, tuple(causes), decision, x_c, by_site, distances)

    # A small sample meets most CDF values, so the size is known early and one sweep is the rule.
    sample = 512 if model.structure.vectorised else 16
    look(probe_noise(model.structure, seed=1)[:, : max(sample // len(groups), 4)])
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

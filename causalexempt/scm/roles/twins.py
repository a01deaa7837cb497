"""Put the same people in every group, and compare what happens to them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.scm.roles.model import Groups, Model, tally_groups
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.structure.structural import batches
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.rounding import symbols
from causalexempt.scm.values.sites import Values, noise_rows, take
from causalexempt.scm.values.sobol import noise_in

Run = Callable[[Any, Values, Collection[str]], Values]


@dataclass(frozen=True)
class Twins:
    """Each person in each group. Arrays have the axes (group, person, component).

    If the noise has an axis for the draws of the parameters, that comes before the person's.
    """

    model: Model
    groups: Groups
    run: Run
    noise: np.ndarray
    score: np.ndarray
    values: Values

    @property
    def decision(self) -> np.ndarray:
        return self.model.decide(self.score)

    def first(self, people: int) -> Self:
        values = take(self.values, np.s_[:, :people])
        return replace(
            self, noise=self.noise[:, :people], score=self.score[:, :people], values=values
        )

    def columns(self, sites: Sequence[str]) -> np.ndarray:
        """Some sites side by side."""
        return np.concatenate([self.score[..., :0], *(self.values[name] for name in sites)], -1)

    def causal_influence(self) -> np.ndarray:
        """Definition 3: the counterfactual causal influence is E|h(Z, U) - h(Z', U)|.

        h is the output before any threshold, and Z' an independent copy of Z. This is the exact
        mean over Z and Z' for each person's U, which callers then average. It is NaN if the output
        is not numeric.
        """
        return self._mean_distance(lambda others: self.score[others])

    def path_specific(self, critical: Sequence[str]) -> np.ndarray:
        """Candidate 3 for each person: Z' goes everywhere, but the critical sites stay factual.

        It is NaN if the program cannot run on such a mixture.
        """
        if not critical:
            return self.causal_influence()
        if set(self.model.output_sources) <= set(critical):
            return self.causal_influence() * 0
        factual = {name: self.values[name] for name in critical}

        def crossed(others: np.ndarray) -> np.ndarray:
            do = _assigned(self.groups, others, self.noise) | factual
            return self.model.score(self.run(self.noise, do, self.model.output_sources))

        try:
            return self._mean_distance(crossed)
        except InvalidWorldError:
            return np.full(self.noise.shape[1:], np.nan)

    def _mean_distance(self, score_as: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        total = np.zeros(self.noise.shape[1:])
        if not self.model.has_numeric_output:
            return total * np.nan
        count = len(self.groups)
        # Each draw of the parameters has its own shares.
        shares = self.groups.shares.reshape(count, *total.shape[:-1], 1)
        tolerance = self.model.output_rounding.tolerance(self.score[..., 0])
        shifted = (np.arange(count) - np.arange(1, count)[:, None]) % count
        # A run has a fixed cost, so few people go through several shifts at once.
        for others in batches(shifted, self.model.structure.chunk // (count * total.size)):
            distances = abs(self.score - score_as(others))[..., 0]
            for other, distance in zip(others, distances, strict=True):
                total += (shares * shares[other] * distance).sum(0, where=distance > tolerance)
        return total


def make_twins(
    model: Model, groups: Groups, run: Run, noise: np.ndarray, sites: Sequence[str]
) -> Twins:
    """Run the model on each person in each group, keeping the output and ``sites``."""
    do = _assigned(groups, np.arange(len(groups)), noise)
    values = run(noise, do, dict.fromkeys([*model.output_sources, *sites]))
    score = model.score(values)
    for name in sites:
        if np.isnan(values[name]).any():
            raise CausalExemptError(
                f"Site {name!r} is NaN, or does not exist, for some people. Give everyone a value."
            )
    return Twins(model, groups, run, noise, score, {name: values[name] for name in sites})


def _assigned(groups: Groups, chosen: np.ndarray, noise: np.ndarray) -> Values:
    """The intervention that puts all people of the noise in each chosen group, along new axes."""
    return groups.assign(chosen[..., *[None] * (noise.ndim - 1)])


def group_shares(model: Model, seed: Sequence[int]) -> Groups:
    """P(Z): exact if it can be, and otherwise from draws of U_Z."""
    try:
        return model.exact_groups
    except NotEnumerableError:
        rows = noise_rows(model.protected_latents)
        count = 2**16 if model.structure.vectorised else 2**10
        noise = noise_in(rows, model.structure.noise_size, count, [*seed, 0])
        values = model.structure.run(noise, {}, model.protected)
        return tally_groups(values, np.ones(count), model.rounding)


class RealValuedError(CausalExemptError):
    """The output has too many values for its bias in bits to mean anything."""


def check_discrete(model: Model, decision: np.ndarray) -> None:
    """A real-valued output shows itself by values that only one person has."""
    codes = symbols(decision, model.output_rounding).astype(np.int64)
    people = decision.shape[1]
    holders = np.bincount(np.unique(codes * people + np.arange(people)) // people)
    # A rule of thumb. Whole numbers get more room, since a count has rare values in its tail.
    allowed = 64 if (decision == decision.round()).all() else 8
    if (holders == 1).sum() > allowed:
        raise RealValuedError(
            f"The output {model.output!r} is real-valued. Any influence on such a score, however "
            "slight, gives the group away entirely, so its bias in bits would say nothing. Pass "
            "threshold= with the cut or cuts at which decisions are made, or use ce.cci."
        )

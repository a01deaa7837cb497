"""The draws of the parameters that an audit goes through. An SCM has one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
from scipy.special import chdtri, ndtri

from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.errors import CausalExemptError, FitProblem, check_whole
from causalexempt.estimates.bits import Bits, Split, SplitValue, Spread
from causalexempt.estimates.intervals import Simulated
from causalexempt.inference.draws.record import FitRecord
from causalexempt.scm.roles.assumptions import constant_notes
from causalexempt.scm.roles.model import Model
from causalexempt.work import OutOfTime, each, progress, until

T = TypeVar("T")
# Some draws, with a number that no other batch has.
Batch = tuple[int, list[Draw]]

#: How many draws are audited by default. With 400, each tail of a 95% interval has ten.
EXACT_DRAWS = 400
SAMPLED_DRAWS = 200
FEWEST_DRAWS = 8
_BATCHES = 8


@dataclass(frozen=True)
class BitsByDraw:
    """What was found in each draw.

    Attributes
    ----------
    errors
        The simulation error of each number.
    best
        Each draw's best U_a.
    splits
        Each split's value in each draw, if they were asked for.
    """

    values: Mapping[str, np.ndarray]
    errors: Mapping[str, float]
    best: Sequence[tuple[str, ...]]
    splits: Mapping[tuple[str, ...], np.ndarray]
    converged: bool = True
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Draws:
    """Evenly spaced draws of a fit, as many from each chain. ``wanted`` were asked for."""

    record: FitRecord | None
    draws: list[Draw]
    wanted: int

    @staticmethod
    def of(record: FitRecord | None, count: int) -> Draws:
        if record is None:
            return Draws(None, [Draw((0, 0), {})], 1)
        draws = [Draw(place, record.at(*place)) for place in record.thinned(count)]
        return Draws(record, draws, len(draws))

    @cached_property
    def central(self) -> Draw:
        """The draw nearest to the mean. The mean itself may lie between modes, or be invalid."""
        if self.record is None:
            return self.draws[0]
        distance = np.zeros(self.record.shape)
        for values in self.record.parameters.values():
            flat = values.reshape(*distance.shape, -1)
            spread = np.maximum(flat.std(axis=(0, 1)), 1e-300)
            distance += (((flat - flat.mean(axis=(0, 1))) / spread) ** 2).sum(axis=2)
        place = divmod(int(distance.argmin()), distance.shape[1])
        return Draw(place, self.record.at(*place))

    def notes(self, model: Model) -> list[str]:
        """What a result must say of the fit, with its problems first."""
        notes: list[str] = []
        if self.record:
            notes += map(FitProblem, self.record.diagnostics.problems)
            if self.record.method == "imported":
                notes += self.record.notes
        if self.record or model.learned:
            notes += constant_notes(model)
        return list(dict.fromkeys(notes))

    @property
    def cut_short(self) -> bool:
        return len(self.draws) < self.wanted

    def each(
        self, work: Callable[[CausalQuery, Batch], list[T]], query: CausalQuery
    ) -> tuple[Draws, list[T]]:
        """The draws that there was time for, and what the work on their batch gave for each.

        Every batch holds all chains. The first is small, and is finished whatever the time.
        """
        chains = self.record.shape[0] if self.record else 1
        places = np.arange(len(self.draws)).reshape(chains, -1).T
        few = -(-FEWEST_DRAWS // chains)
        first = np.isin(np.arange(len(places)), np.linspace(0, len(places) - 1, few).round())
        count = min(len(places) // few, _BATCHES)
        parts = [places[first], *(places[~first][start::count] for start in range(count))]
        parts = [part.ravel() for part in parts if part.size]
        batches = [*enumerate([self.draws[place] for place in part] for part in parts)]
        with progress("Auditing each draw", len(self.draws)) as advance:
            answers = work(query, batches[0])
            with suppress(OutOfTime), until(query.end):
                advance(len(answers))
                for more in each(partial(work, query), batches[1:], query.n_jobs):
                    answers += more
                    advance(len(more))
        done = np.concatenate(parts)[: len(answers)]
        draws = [self.draws[place] for place in np.sort(done)]
        return replace(self, draws=draws), [answers[index] for index in done.argsort()]

    def spread(self, values: Mapping[str, np.ndarray], errors: Mapping[str, float]) -> Spread:
        """From each number's value in each draw, and its simulation error."""
        import xarray as xr

        assert self.record is not None
        chains = self.record.shape[0]
        places = [draw.place[1] for draw in self.draws if draw.place[0] == 0]
        arrays = {name: (("chain", "draw"), values[name].reshape(chains, -1)) for name in values}
        draws = xr.Dataset(arrays, coords={"chain": np.arange(chains), "draw": places})
        return Spread(draws, {name: float(errors[name]) for name in values})

    def bits(self, query: CausalQuery, base: Bits, by_draw: BitsByDraw) -> Bits:
        """The bits over all draws. ``base`` has those of one."""
        if self.record is None:
            return base
        notes = [*by_draw.notes, *base.notes]
        count = len(self.draws)
        values = {}
        for name in base.estimates:
            if np.isnan(by_draw.values[name]).any():
                notes.append(f"{name} is None because the program fails on it in some draws.")
            else:
                values[name] = by_draw.values[name]
        u_a, wins = Counter(by_draw.best).most_common(1)[0]
        if wins < count:
            notes.append(
                f"The best split differs between draws. The one given is best in {wins} of "
                f"{count}, and each draw's non_exempt is that of its own best."
            )
        errors = by_draw.errors
        converged = by_draw.converged and base.converged and not self.cut_short
        if self.cut_short:
            notes.append(f"The time limit was reached after {count} of {self.wanted} draws.")
            errors = {name: errors[name] + unseen_tails(values[name]) for name in values}
        error = errors["non_exempt"]
        deviation = values["non_exempt"].std()
        if converged and base.method == "sampled" and error > deviation > 0:
            notes.append(
                f"The simulation error of non_exempt, up to {error:.2g} bits, is not small beside "
                f"its posterior standard deviation of {deviation:.2g}. Allow for both, or lower "
                "tol."
            )
        estimates = {}
        for name, draws in values.items():
            reach = np.zeros(2)
            if not converged:
                # The base audit's own error is often on one side only, and the rest is on both.
                reach = np.abs(np.subtract(base.estimates[name].interval(), base[name]))
                reach += max(errors[name] - reach.max(), 0)
            estimates[name] = Simulated.of_draws(draws, *reach.tolist())
        splits = tuple(
            SplitValue(
                *query.split(part), float(draws.mean()), *Simulated.of_draws(draws).interval()
            )
            for part, draws in by_draw.splits.items()
        )
        return replace(
            base,
            estimates=estimates,
            split=Split(*query.split(u_a)),
            splits=splits or None,
            converged=converged and self.record.diagnostics.converged,
            spread=self.spread(values, errors),
            notes=tuple(notes),
        )


def checked_count(num_draws: int | None, record: FitRecord | None) -> int | None:
    if num_draws is None:
        return None
    if record is None:
        raise CausalExemptError(
            "num_draws is for a posterior from ce.fit. An SCM has one value of each parameter."
        )
    return check_whole(num_draws, "num_draws", lowest=FEWEST_DRAWS)


def unseen_tails(values: np.ndarray) -> float:
    """How far the 95% interval of a few draws falls short of a tolerance interval (Howe, 1969)."""
    count = len(values)
    seen = np.abs(np.quantile(values, [0.025, 0.975]) - values.mean()).min()
    factor = ndtri(0.975) * np.sqrt((count - 1 / count) / chdtri(count - 1, 0.95))
    return float(max(factor * values.std(ddof=1) - seen, 0))


def at_each(function: Callable[[CausalQuery], T], query: CausalQuery, batch: Batch) -> list[T]:
    query = query.remembering()
    return [function(query.at(draw)) for draw in batch[1]]

"""The draws of the parameters that an audit goes through. An SCM has one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np
from scipy.special import chdtri, ndtri

from causalexempt.audits.query import CausalQuery, Draw
from causalexempt.errors import Caveat
from causalexempt.estimates.bits import Bits, Split, SplitValue, Spread
from causalexempt.estimates.intervals import Simulated
from causalexempt.inference.draws.record import FEWEST_DRAWS
from causalexempt.scm.values.sites import Values
from causalexempt.work import OutOfTime, each, progress, until

T = TypeVar("T")
# Some draws, with a number that no other batch has.
Batch = tuple[int, list[Draw]]

#: How many draws are audited by default. With 400, each tail of a 95% interval has ten.
EXACT_DRAWS = 400
SAMPLED_DRAWS = 200
_BATCHES = 8


@dataclass(frozen=True)
class Draws:
    """The draws that a query goes through. ``wanted`` were asked for."""

    query: CausalQuery
    draws: list[Draw]
    wanted: int

    @classmethod
    def of(cls, query: CausalQuery, default: int) -> Self:
        draws = query.thinned(query.num_draws or default)
        return cls(query, draws, len(draws))

    @property
    def cut_short(self) -> bool:
        return len(self.draws) < self.wanted

    @property
    def notes(self) -> list[str]:
        if not self.cut_short:
            return []
        note = Caveat(
            f"The time limit was reached after {len(self.draws)} of {self.wanted} draws, so the "
            "intervals are wider than they need be."
        )
        return [note]

    @property
    def chains(self) -> int:
        return self.draws[-1].place[0] + 1

    def each(self, work: Callable[[CausalQuery, Batch], list[T]]) -> tuple[Draws, list[T]]:
        """The draws that there was time for, and what the work on their batch gave for each.

        Every batch holds all chains. The first is small, and is finished whatever the time.
        """
        query = self.query
        places = np.arange(len(self.draws)).reshape(self.chains, -1).T
        few = -(-FEWEST_DRAWS // self.chains)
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

        chains = self.chains
        places = [draw.place[1] for draw in self.draws if draw.place[0] == 0]
        arrays = {name: (("chain", "draw"), values[name].reshape(chains, -1)) for name in values}
        draws = xr.Dataset(arrays, coords={"chain": np.arange(chains), "draw": places})
        return Spread(draws, {name: float(errors[name]) for name in values})

    def bits(
        self,
        base: Bits,
        by_draw: Mapping[str, np.ndarray],
        errors: Mapping[str, float],
        best: Sequence[Split],
        splits: Mapping[tuple[str, ...], np.ndarray],
    ) -> Bits:
        """The bits over all draws.

        Parameters
        ----------
        base
            Those of one draw.
        by_draw, errors
            Each number in each draw, and its simulation error.
        best, splits
            Each draw's best split, and each split's value in each draw if they were asked for.
        """
        query = self.query
        if query.record is None:
            return base
        notes = [*base.notes, *self.notes]
        count = len(self.draws)
        values = {}
        for name in base.estimates:
            if np.isnan(by_draw[name]).any():
                notes.append(f"{name} is None because the program fails on it in some draws.")
            else:
                values[name] = by_draw[name]
        split, wins = Counter(best).most_common(1)[0]
        if wins < count:
            notes.append(
                f"The best split differs between draws. The one given is best in {wins} of "
                f"{count}, and each draw's non_exempt is that of its own best."
            )
        converged = base.converged and not self.cut_short
        if self.cut_short:
            errors = {name: errors[name] + unseen_tails(values[name]) for name in values}
        estimates = {}
        for name, draws in values.items():
            estimates[name] = credible(draws, errors[name])
            if not converged:
                # The base audit's own error is often on one side only, and the rest is on both.
                reach = np.abs(np.subtract(base.estimates[name].interval(), base[name]))
                reach += max(errors[name] - reach.max(), 0)
                estimates[name] = Simulated.of_draws(draws, *reach.tolist())
        estimates["flip_rate"] = replace(estimates["flip_rate"], ceiling=1.0)
        listed = tuple(
            SplitValue(
                *query.split(part), float(draws.mean()), *Simulated.of_draws(draws).interval()
            )
            for part, draws in splits.items()
        )
        return replace(
            base,
            estimates=estimates,
            split=split,
            splits=listed or None,
            converged=converged and query.record.diagnostics.converged,
            spread=self.spread(values, errors),
            notes=tuple(notes),
        )


def credible(draws: np.ndarray, error: float) -> Simulated:
    """The draws' interval, with an independent simulation error that reaches so far at 95%."""
    standard_error = float(error / ndtri(0.975))
    return replace(Simulated.of_draws(draws), standard_error=standard_error, replicates=draws.size)


def unseen_tails(values: np.ndarray) -> float:
    """How far the 95% interval of a few draws falls short of a tolerance interval (Howe, 1969)."""
    count = len(values)
    seen = np.abs(np.quantile(values, [0.025, 0.975]) - values.mean()).min()
    factor = ndtri(0.975) * np.sqrt((count - 1 / count) / chdtri(count - 1, 0.95))
    return float(max(factor * values.std(ddof=1) - seen, 0))


def stacked_draws(draws: Sequence[Draw]) -> Values:
    """Each parameter, with a first axis for the draws."""
    return {
        name: np.stack([draw.parameters[name] for draw in draws]) for name in draws[0].parameters
    }

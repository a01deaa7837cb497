"""The draws of the parameters that an audit goes through. An SCM has one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from scipy.special import chdtri, ndtri

from causalexempt.audits.request import Draw, Request
from causalexempt.clock import OutOfTime, until
from causalexempt.inference.record import Record
from causalexempt.parallel import each
from causalexempt.progress import progress
from causalexempt.results.audit import Audit, PosteriorAudit, SplitValue
from causalexempt.results.estimate import Split
from causalexempt.results.uncertainty import Credible
from causalexempt.scm.assumptions import constant_notes
from causalexempt.scm.model import Model

T = TypeVar("T")
# Some draws, with a number that no other batch has.
Batch = tuple[int, list[Draw]]

FEWEST_DRAWS = 8
_BATCHES = 8


@dataclass(frozen=True)
class Findings:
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
    notes: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class Draws:
    """Evenly spaced draws of a fit, as many from each chain. ``wanted`` were asked for."""

    record: Record | None
    draws: list[Draw]
    wanted: int

    @staticmethod
    def of(record: Record | None, count: int) -> Draws:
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
        """What a result must say of the fit, besides its problems."""
        imported = self.record.notes if self.record and self.record.method == "imported" else ()
        constants = constant_notes(model) if self.record or model.learned else []
        return list(dict.fromkeys([*imported, *constants]))

    @property
    def problems(self) -> tuple[str, ...]:
        return self.record.diagnostics.problems if self.record else ()

    def each(
        self, work: Callable[[Request, Batch], list[T]], request: Request, n_jobs: int | None
    ) -> tuple[Draws, list[T]]:
        """The draws that there was time for, and what the work on their batch gave for each.

        Every batch holds all chains. The first is small, and is finished whatever the time.
        """
        chains = self.record.shape[0] if self.record else 1
        places, few = np.arange(len(self.draws)).reshape(chains, -1).T, -(-FEWEST_DRAWS // chains)
        first = np.isin(np.arange(len(places)), np.linspace(0, len(places) - 1, few).round())
        count = min(len(places) // few, _BATCHES)
        parts = [places[first], *(places[~first][start::count] for start in range(count))]
        batches = [*enumerate([self.draws[at] for at in own.ravel()] for own in parts if own.size)]
        with progress("Auditing each draw", len(self.draws)) as advance:
            done = [work(request, batches[0])]
            with suppress(OutOfTime), until(request.end):
                advance(len(done[0]))
                for own in each(partial(work, request), batches[1:], n_jobs):
                    done.append(own)
                    advance(len(own))
        pairs = (
            zip(batch, own, strict=True) for (_, batch), own in zip(batches, done, strict=False)
        )
        found = sorted(chain.from_iterable(pairs), key=lambda pair: pair[0].place)
        return replace(self, draws=[draw for draw, _ in found]), [value for _, value in found]

    def summary(
        self,
        values: Mapping[str, np.ndarray],
        errors: Mapping[str, float],
        notes: Sequence[str],
    ) -> dict[str, Any]:
        """The fields of an ``OverDraws`` result, from each number's value in each draw."""
        import xarray as xr

        assert self.record is not None
        chains, problems = self.record.shape[0], self.record.diagnostics.problems
        places = [draw.place[1] for draw in self.draws if draw.place[0] == 0]
        arrays = {
            name: (("chain", "draw"), own.reshape(chains, -1)) for name, own in values.items()
        }
        return {
            **{name: float(own.mean()) for name, own in values.items()},
            "draws": xr.Dataset(arrays, coords={"chain": np.arange(chains), "draw": places}),
            "posterior_sd": {name: float(own.std()) for name, own in values.items()},
            "simulation_error": {name: float(errors[name]) for name in values},
            "fit_problems": problems,
            "notes": (*problems, *notes),
            "_uncertainty": {name: Credible(tuple(own.tolist())) for name, own in values.items()},
        }

    def audit(self, request: Request, base: Audit, found: Findings) -> Audit:
        """The audit over all draws. ``base`` is the audit of one, and gives the other fields."""
        if self.record is None:
            return base
        notes, count = (
            [*found.notes, *base.notes, *self.notes(request.model)],
            len(self.draws),
        )
        values = {name: found.values[name] for name in base._uncertainty}
        if undefined := [name for name, own in values.items() if np.isnan(own).any()]:
            notes.append(f"{undefined[0]} is None because the program fails on it in some draws.")
        values = {name: own for name, own in values.items() if name not in undefined}
        u_a, wins = Counter(found.best).most_common(1)[0]
        if wins < count:
            notes.append(
                f"The best split differs between draws. The one given is best in {wins} of "
                f"{count}, and each draw's non_exempt is that of its own best."
            )
        errors, converged = dict(found.errors), found.converged and base.converged
        if count < self.wanted:
            notes.append(f"The time limit was reached after {count} of {self.wanted} draws.")
            errors = {name: errors[name] + unseen_tails(own) for name, own in values.items()}
            converged = False
        error, spread = errors["non_exempt"], values["non_exempt"].std()
        if converged and base.method == "sampled" and error > spread > 0:
            notes.append(
                f"The simulation error of non_exempt, up to {error:.2g} bits, is not small beside "
                f"its posterior standard deviation of {spread:.2g}. Allow for both, or lower tol."
            )
        listed = tuple(
            SplitValue(*request.split(u), float(own.mean()), *Credible(tuple(own)).interval(0.95))
            for u, own in found.splits.items()
        )
        given = {own.name: getattr(base, own.name) for own in fields(base)}
        given |= dict.fromkeys(undefined) | self.summary(values, errors, notes)
        for name, own in () if converged else given["_uncertainty"].items():
            # The base audit's own error is often on one side only, and the rest is on both.
            ends = np.abs(np.subtract(base.interval(name), getattr(base, name)))
            below, above = (ends + max(errors[name] - ends.max(), 0)).tolist()
            given["_uncertainty"][name] = replace(own, below=below, above=above)
        given |= {
            "split": Split(*request.split(u_a)),
            "splits": listed or None,
            "converged": converged and self.record.diagnostics.converged,
        }
        return PosteriorAudit(**given)


def unseen_tails(values: np.ndarray) -> float:
    """How far the 95% interval of a few draws falls short of a tolerance interval (Howe, 1969)."""
    count, seen = len(values), np.abs(np.quantile(values, [0.025, 0.975]) - values.mean()).min()
    factor = ndtri(0.975) * np.sqrt((count - 1 / count) / chdtri(count - 1, 0.95))
    return float(max(factor * values.std(ddof=1) - seen, 0))


def at_each(function: Callable[[Request], T], request: Request, batch: Batch) -> list[T]:
    request = request.remembering()
    return [function(request.at(draw)) for draw in batch[1]]

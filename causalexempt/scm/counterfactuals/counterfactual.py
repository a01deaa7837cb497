"""Counterfactuals for particular people, by Pearl's steps of abduction, action and prediction."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, check_known, warn
from causalexempt.scm.counterfactuals.evidence import (
    KnownValues,
    agrees,
    impossible,
    outcomes_of,
    read_evidence,
)
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.roles.assumptions import assumption_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.structural import batches
from causalexempt.scm.values.encoding import encode, encode_one
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import ROW, Values, descendants, split_by_site, take
from causalexempt.work import progress

# Only limits on memory and work.
_MAX_ENUMERATED_CELLS = 2**25
_MAX_SLOW_SETTINGS = 2**12
_MAX_RESULT_CELLS = 2**28
_CELLS_AT_ONCE = 2**23
# A share that rests on fewer draws may have a standard error of over 0.07.
_FEW_DRAWS = 50
# Someone with too few is drawn for again, so many times as often. The rest is a limit on work.
_GROWTH = 16
_MAX_DRAWS = 2**16


def counterfactual(
    model: Model,
    observed: Any,
    do: Mapping[str, Any],
    hold: str | Iterable[str],
    draws: int,
    seed: int,
    enough: float = _FEW_DRAWS,
) -> pd.DataFrame:
    """``SCM.counterfactual``. Anyone with fewer effective draws than ``enough`` gets more."""
    model.check_fitted()
    evidence = read_evidence(model, observed)
    action = _Action(model, do, hold, evidence.people, getattr(observed, "index", None))
    notes = [*evidence.notes, *assumption_notes(model, model.sites)]
    effective = np.full(evidence.people, np.inf)
    enough = min(enough, draws / 2)
    # Each line of a part has a person's position, a weight, and the sites' values side by side.
    try:
        parts = list(_enumerated(model, evidence, action))
    except NotEnumerableError:
        parts = list(_weighted(model, evidence, action, draws, enough, seed, effective))
    if few := np.sum(effective < enough):
        notes.append(
            f"Few draws count for {few:,} of {evidence.people:,} rows: row {effective.argmin()} "
            f"rests on about {effective.min():.0f}. Raise num_samples."
        )
        warn(notes[-1])

    lines = np.vstack([np.zeros((0, 2 + model.structure.width)), *parts])
    lines = lines[lines[:, 0].argsort(kind="stable")]
    frame = model.frame(split_by_site(model.sites, lines[:, 2:]))
    frame.insert(0, "_weight", lines[:, 1])
    frame.insert(0, "_row", lines[:, 0].astype(int))
    frame.attrs = {
        "method": "exact",
        "effective_draws": None,
        "coupling": model.couplings,
        "notes": notes,
    }
    if not np.isinf(effective).all():
        frame.attrs.update(method="weighted", effective_draws=float(effective.min()))
    return frame


class Rule:
    """A user's function of a person's factual values, given for the site ``name``.

    Each argument gets the site of its own name. A single argument that is not named like a site
    gets the site ``name``.
    """

    def __init__(
        self, model: Model, name: str, function: Callable[..., Any], argument: str
    ) -> None:
        self.function = function
        self.label = f"{argument}: the function for {name!r}"
        self.reads = [name]
        # Some built-in functions have no signature.
        with suppress(TypeError, ValueError):
            needed = [
                parameter.name
                for parameter in inspect.signature(function).parameters.values()
                if parameter.default is parameter.empty
                and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            ]
            if len(needed) > 1 or model.sites.keys() & needed:
                self.reads = needed
        check_known(self.reads, list(model.sites), kind="site", argument=f"{argument}[{name!r}]")

    def __call__(self, model: Model, factual: Values) -> np.ndarray:
        """Its result, with the leading axes of ``factual``."""
        shape = np.broadcast_shapes(*(values.shape[:-1] for values in factual.values()))
        shown = []
        for name in self.reads:
            size = model.sites[name].size
            rows = np.broadcast_to(factual[name], (*shape, size)).reshape(-1, size)
            table = model.columns.frame({name: rows}).to_numpy()
            shown.append(table[:, 0] if size == 1 else table)
        try:
            result = np.asarray(self.function(*shown))
            result = np.broadcast_to(result, (len(rows), *result.shape[1:]))
        except Exception as error:
            raise CausalExemptError(
                f"{self.label} raised {type(error).__name__}: {error}. It gets NumPy arrays, with "
                "a value for each person."
            ) from error
        return result.reshape(*shape, -1)


def rules_in(model: Model, do: Mapping[str, Any], argument: str) -> dict[str, Rule]:
    if not isinstance(do, Mapping):
        raise CausalExemptError(
            f'{argument} takes a dict of sites and values, such as {{"sex": 1}}.'
        )
    check_known(do, list(model.sites), kind="site", argument=argument)
    return {name: Rule(model, name, do[name], argument) for name in do if callable(do[name])}


def applied(model: Model, rules: Mapping[str, Rule], factual: Values) -> Values:
    """The rules' results, as values of their sites."""
    action = {}
    for name, rule in rules.items():
        site = model.sites[name]
        action[name] = numbers = encode(site, rule(model, factual), model.levels)
        if numbers.shape[-1] != site.size or np.isnan(numbers).any():
            raise CausalExemptError(
                f"{rule.label} must give each person {site.size} value(s), and none may be missing."
            )
    return action


def read_by(rules: Mapping[str, Rule]) -> list[str]:
    return list(dict.fromkeys(name for rule in rules.values() for name in rule.reads))


class _Action:
    """What is done to each of so many people, whose frame has this ``index``.

    A site is set to one of the ``constants``, follows one of the ``rules``, or is ``held``.
    """

    def __init__(
        self,
        model: Model,
        do: Mapping[str, Any],
        hold: str | Iterable[str],
        people: int,
        index: Any,
    ) -> None:
        self.held = model.site_names(hold, "hold")
        self.rules = rules_in(model, do, "do")
        self.constants = {}
        for name, value in do.items():
            if name in self.held:
                raise CausalExemptError(f"{name!r} is in both do and hold. Choose one.")
            if name in self.rules:
                continue
            site = model.sites[name]
            if not isinstance(value, pd.Series):
                numbers = encode_one(site, value, model.levels).ravel()
            elif len(value) != people or site.size != 1 or value.isna().any():
                raise CausalExemptError(
                    f"do: a Series for {name!r} needs a value for each of the {people} rows, in "
                    "order."
                )
            # Matching by label, as pandas would, and matching by position must not disagree.
            elif (
                isinstance(index, pd.Index)
                and not index.equals(value.index)
                and set(index) == set(value.index)
            ):
                raise CausalExemptError(
                    f"do: the Series for {name!r} has the rows of observed in another order. Pass "
                    "series.loc[observed.index]."
                )
            else:
                numbers = encode(site, value, model.levels)[:, None]
            self.constants[name] = np.broadcast_to(numbers, (people, site.size))

    def on(self, model: Model, people: Any, factual: Values) -> Values:
        """The intervention for some people, who have these factual values."""
        held = {name: factual[name] for name in self.held}
        return take(self.constants, people) | applied(model, self.rules, factual) | held


def _enumerated(model: Model, evidence: KnownValues, action: _Action) -> Iterator[np.ndarray]:
    """List every world, and give each person those that agree with them."""
    if model.inputs:
        raise NotEnumerableError("These people need not be among the rows of the inputs.")
    structure = model.structure
    grid = Grid(structure, structure.latents)
    arm, arms = row_codes(np.hstack([np.zeros((evidence.people, 0)), *action.constants.values()]))
    width = (len(arms) + 1) * structure.width + structure.noise_size
    limit = _MAX_ENUMERATED_CELLS // width if structure.vectorised else _MAX_SLOW_SETTINGS

    def sweep() -> tuple[np.ndarray, Values, list[np.ndarray]]:
        if grid.size > limit:
            raise NotEnumerableError("Too many worlds.")
        _, noise, weights = next(grid.chunks(grid.size))
        factual = grid.run(noise, {}, model.sites)
        by_arm = []
        for index in range(len(arms)):
            do = action.on(model, (arm == index).argmax(), factual)
            by_arm.append(np.hstack(list(grid.run(noise, do, model.sites).values())))
        return weights, factual, by_arm

    prior, factual, by_arm = grid.settle(sweep)
    known = evidence.sites | evidence.outcomes
    if evidence.outcomes:
        factual |= outcomes_of(model, factual)
    kind, _ = row_codes(np.column_stack([arm, *known.values()]))
    cells = 0
    for people in pd.Series(kind).groupby(kind).indices.values():
        first = people[0]
        worlds = np.arange(len(prior))
        for name, value in known.items():
            worlds = worlds[agrees(model, name, factual[name][worlds], value[first])]
            if not worlds.size:
                raise impossible(first, name)
        outcome, table = row_codes(by_arm[arm[first]][worlds])
        weights = np.bincount(outcome, prior[worlds]) / prior[worlds].sum()
        cells += len(people) * table.size
        check_result_size(cells)
        copies = np.tile(np.arange(len(table)), len(people))
        yield np.column_stack([people.repeat(len(table)), weights[copies], table[copies]])


def _weighted(
    model: Model,
    evidence: KnownValues,
    action: _Action,
    draws: int,
    enough: float,
    seed: int,
    effective: np.ndarray,
) -> Iterator[np.ndarray]:
    """Push each person's draws through the intervention. Fills in ``effective`` as it goes.

    Anyone whose draws are not worth ``enough`` joins the queue again, for more.
    """
    structure = model.structure
    rng = np.random.default_rng(seed)
    changed = {*action.constants, *action.rules}
    moved = descendants(model.graph, changed).difference(changed, action.held)
    certain = determined(model, evidence.sites, evidence.people, moved)
    step = _CELLS_AT_ONCE // (structure.noise_size + structure.width)
    queue: list[tuple[int, np.ndarray]] = []

    def enqueue(people: np.ndarray, copies: int) -> None:
        queue.extend((copies, batch) for batch in batches(people, step // copies))

    enqueue(np.flatnonzero(certain), 1)
    enqueue(np.flatnonzero(~certain), draws)
    done = cells = 0
    with progress("Counterfactuals", evidence.people) as advance:
        for copies, people in queue:
            particles = infer_noise(model, take(evidence.sites, people), people, copies, rng)
            kept = _meet_outcomes(model, evidence, people, particles.noise[:, 0])
            if not certain[people[0]]:
                effective[people] = particles.effective * kept.mean(axis=1)
            again = (effective[people] < enough) & (copies * _GROWTH <= _MAX_DRAWS)
            enqueue(people[again], copies * _GROWTH)
            if again.all():
                continue
            shares = kept / kept.sum(axis=1, keepdims=True)
            kept[again] = False
            rows = people[kept.nonzero()[0]]
            noise = particles.noise[:, 0, kept]
            observed = take(evidence.sites, rows)
            factual = structure.run(noise, observed, [*action.held, *read_by(action.rules)])
            do = model.inputs_in(observed) | action.on(model, rows, factual)
            if model.inputs:
                do[ROW] = np.zeros(1)
            values = _run_keeping_observed(model, noise, do, observed)
            outcome, table = row_codes(np.column_stack([rows, *values.values()]))
            done += np.sum(~again)
            cells += table.size
            # Extrapolated, so that too large a request fails at its start.
            check_result_size(cells * evidence.people // done if done > 100 else cells)
            yield np.insert(table, 1, np.bincount(outcome, shares[kept]), axis=1)
            advance(np.sum(~again))


def _meet_outcomes(
    model: Model, evidence: KnownValues, people: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """``(person, copy)``: whether the prediction and the decision are the observed ones."""
    kept = np.ones(noise.shape[1:], bool)
    if not evidence.outcomes:
        return kept
    observed = take(evidence.sites, people[:, None])
    outcomes = outcomes_of(model, model.structure.run(noise, observed, model.output_sources))
    copies = noise.shape[2]
    for name, value in evidence.outcomes.items():
        kept &= agrees(model, name, outcomes[name], value[people, None])
        unmet = ~kept.any(axis=1)
        if unmet.any():
            person = unmet.argmax()
            # A black box cannot be solved for its inputs, and no draw hits a real number by chance.
            if len(np.unique(outcomes[name][person])) > max(copies / 2, 8):
                raise CausalExemptError(
                    f"Row {people[person]}: {name!r} is a real-valued score, and a predictor "
                    "cannot be solved for the features that the row lacks. Give those, or leave "
                    f"{name!r} out and give the decision."
                )
            raise impossible(people[person], name, copies)
    return kept


def _run_keeping_observed(model: Model, noise: np.ndarray, do: Values, observed: Values) -> Values:
    """Run the model, giving a site that the action does not change its observed value exactly.

    Otherwise the round trip through the noise would leave a rounding error in it.
    """
    while True:
        values = model.structure.run(noise, do, model.sites)
        restored = {}
        for name, seen in observed.items():
            rounding = model.rounding[name]
            distance = abs(values[name] - seen)
            near = distance <= rounding.tolerance(seen) + 1e-9 * rounding.spread
            forced = do.get(name, np.nan)
            if (near & (distance > 0) & np.isnan(forced)).any():
                restored[name] = np.where(near, seen, forced)
        if not restored:
            return values
        do = do | restored


def check_result_size(cells: int) -> None:
    if cells > _MAX_RESULT_CELLS:
        raise CausalExemptError(
            f"The answer would hold over {_MAX_RESULT_CELLS:,} numbers. Ask about fewer people at "
            "a time, observe more of each, or lower num_samples."
        )

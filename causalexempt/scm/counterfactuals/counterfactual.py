"""Counterfactuals for particular people, by Pearl's steps of abduction, action and prediction."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, warn
from causalexempt.scm.counterfactuals.evidence import (
    KnownValues,
    agrees,
    impossible,
    outcomes_of,
    read_evidence,
)
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.roles.actions import Action
from causalexempt.scm.roles.assumptions import assumption_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.structure.rules import Rule, read_by, under
from causalexempt.scm.structure.structural import batches
from causalexempt.scm.values.encoding import encode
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
    action: Action,
    observed: Any,
    draws: int,
    seed: int,
    enough: float = _FEW_DRAWS,
) -> pd.DataFrame:
    """``SCM.counterfactual``. Anyone with fewer effective draws than ``enough`` gets more."""
    model.check_fitted()
    evidence = read_evidence(model, observed)
    personal = _personal(model, action, evidence.people, getattr(observed, "index", None))
    notes = [*evidence.notes, *assumption_notes(model, model.sites)]
    effective = np.full(evidence.people, np.inf)
    enough = min(enough, draws / 2)
    # Each line of a part has a person's position, a weight, and the sites' values side by side.
    try:
        parts = list(_enumerated(model, evidence, action, personal))
    except NotEnumerableError:
        parts = list(_weighted(model, evidence, action, personal, draws, enough, seed, effective))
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


def _personal(model: Model, action: Action, people: int, index: Any) -> Values:
    """The values that are set for each of so many people, whose frame has this ``index``."""
    values = {}
    for name, series in action.series.items():
        site = model.sites[name]
        if len(series) != people or site.size != 1 or series.isna().any():
            raise CausalExemptError(
                f"do: a Series for {name!r} needs a value for each of the {people} rows, in order."
            )
        # Matching by label, as pandas would, and matching by position must not disagree.
        is_labelled = isinstance(index, pd.Index) and set(index) == set(series.index)
        if is_labelled and not index.equals(series.index):
            raise CausalExemptError(
                f"do: the Series for {name!r} has the rows of observed in another order. Pass "
                "series.loc[observed.index]."
            )
        values[name] = encode(site, series, model.levels)[:, None]
    return values


def _enumerated(
    model: Model, evidence: KnownValues, action: Action, personal: Values
) -> Iterator[np.ndarray]:
    """List every world, and give each person those that agree with them."""
    if model.inputs:
        raise NotEnumerableError("These people need not be among the rows of the inputs.")
    structure = model.structure
    grid = Grid(structure, structure.latents)
    arm, arms = row_codes(np.hstack([np.zeros((evidence.people, 0)), *personal.values()]))
    width = (len(arms) + 1) * structure.width + structure.noise_size
    limit = _MAX_ENUMERATED_CELLS // width if structure.vectorised else _MAX_SLOW_SETTINGS

    def worlds_of(noise: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Values, list]:
        factual = grid.run(noise, {}, model.sites)
        by_arm = []
        for index in range(len(arms)):
            values = take(personal, (arm == index).argmax())
            do, rules = action.setting(partial(grid.run, noise), factual, values)
            by_arm.append(np.hstack(list(grid.run(noise, do, model.sites, rules).values())))
        return weights, factual, by_arm

    [(prior, factual, by_arm)] = grid.listed(worlds_of, limit)
    known = evidence.sites | evidence.outcomes
    if evidence.outcomes:
        factual = outcomes_of(model, evidence, factual)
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
    action: Action,
    personal: Values,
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
    changed = {*personal, *(rule.name for rule in action.rules)}
    moved = descendants(model.graph, changed) - set(action.hold)
    if not action.through:
        moved -= changed.difference(read_by(action.rules))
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
            shares = kept / kept.sum(axis=1, keepdims=True).clip(1)
            kept[again] = False
            rows = people[kept.nonzero()[0]]
            noise = particles.noise[:, 0, kept]
            observed = take(evidence.sites, rows)
            run = partial(_run, model, noise, model.inputs_in(observed))
            factual = structure.run(noise, observed, action.hold)
            do, rules = action.setting(run, factual, take(personal, rows))
            values = _run_keeping_observed(model, partial(run, rules=rules), do, observed)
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
    """``(person, copy)``: whether the prediction, the decision and any tests are as observed."""
    kept = np.ones(noise.shape[1:], bool)
    if not evidence.outcomes:
        return kept
    observed = take(evidence.sites, people[:, None])
    outcomes = outcomes_of(model, evidence, model.structure.run(noise, observed, model.sites))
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
            # Anyone else is drawn for again.
            if not 1 < copies <= _MAX_DRAWS / _GROWTH:
                raise impossible(people[person], name, copies)
    return kept


def _run(
    model: Model,
    noise: np.ndarray,
    inputs: Values,
    do: Values,
    want: Collection[str],
    rules: Sequence[Rule],
) -> Values:
    """Run people on their own ``inputs``, which are what a rule for one takes as its old value."""
    structure = under(model.structure, rules)
    pending = {rule.name: rule for rule in rules if rule.name in inputs.keys() - do}
    if model.inputs:
        do = inputs | {ROW: np.zeros(1)} | do
    for name in filter(pending.__contains__, structure.sites):
        rule = pending[name]
        if name in rule.reads:
            do[name] = rule.numbers(np.hstack([*structure.run(noise, do, rule.reads).values()]))
        else:
            del do[name]
    return structure.run(noise, do, want)


def _run_keeping_observed(model: Model, run: Any, do: Values, observed: Values) -> Values:
    """Run the model, giving a site that the action does not change its observed value exactly.

    Otherwise the round trip through the noise would leave a rounding error in it.
    """
    while True:
        values = run(do, model.sites)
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

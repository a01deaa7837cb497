"""Counterfactuals for particular people, by Pearl's steps of abduction, action and prediction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, as_names, check_known, warn
from causalexempt.progress import progress
from causalexempt.scm.counterfactuals.actions import Rule, applied, read_by, rules_in
from causalexempt.scm.counterfactuals.evidence import (
    KnownValues,
    agrees,
    impossible,
    outcomes_of,
    read_evidence,
)
from causalexempt.scm.counterfactuals.particles import determined, infer_noise
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.assumptions import assumption_notes
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.values.ancestry import descendants
from causalexempt.scm.values.columns import encode, encode_one
from causalexempt.scm.values.sites import Values, split_by_site, take
from causalexempt.scm.values.symbols import row_codes

# The people's positions, the weights, and the sites' values side by side.
Outcomes = tuple[np.ndarray, np.ndarray, np.ndarray]

_MAX_ENUMERATED_CELLS = 2**25
_MAX_SLOW_SETTINGS = 2**12
_MAX_RESULT_CELLS = 2**28
_CELLS_AT_ONCE = 2**23
_FEW_DRAWS = 50


def counterfactual(
    model: Model,
    observed: Any,
    do: Mapping[str, Any],
    hold: str | Iterable[str],
    draws: int,
    seed: int,
) -> pd.DataFrame:
    model.check_fitted()
    evidence, held = read_evidence(model, observed), as_names(hold, "hold")
    check_known(held, list(model.sites), kind="site", argument="hold")
    rules = rules_in(model, do, "do")
    constants = {name: value for name, value in do.items() if name not in rules}
    action = _read_action(model, constants, len(evidence), getattr(observed, "index", None))
    if both := [name for name in held if name in do]:
        raise CausalExemptError(f"{both[0]!r} is in both do and hold. Choose one.")
    notes = [*evidence.notes, *assumption_notes(model, model.sites)]
    effective = np.full(len(evidence), np.inf)
    try:
        parts = _gather(_enumerated(model, evidence, action, rules, held))
    except NotEnumerableError:
        parts = _gather(_weighted(model, evidence, action, rules, held, draws, seed, effective))
    if (few := np.flatnonzero(effective < min(_FEW_DRAWS, draws / 2))).size:
        notes.append(
            f"Few draws count for {len(few):,} of {len(evidence):,} rows: row "
            f"{effective.argmin()} rests on about {effective.min():.0f} of {draws:,}. Raise "
            "num_samples."
        )
        warn(notes[-1])

    width = sum(site.size for site in model.sites.values())
    nobody = (np.zeros(0, np.intp), np.zeros(0), np.zeros((0, width)))
    rows, weights, table = (np.concatenate(part) for part in zip(nobody, *parts, strict=True))
    order = np.argsort(rows, kind="stable")
    frame = model.frame(split_by_site(model.sites, table[order]))
    frame.insert(0, "_weight", weights[order])
    frame.insert(0, "_row", rows[order])
    exact = bool(np.isinf(effective).all())
    frame.attrs = {
        "method": "exact" if exact else "weighted",
        "effective_draws": None if exact else float(effective.min()),
        "coupling": model.couplings,
        "notes": notes,
    }
    return frame


def _read_action(model: Model, do: Mapping[str, Any], people: int, index: Any) -> Values:
    action = {}
    for name, value in do.items():
        site = model.sites[name]
        if not isinstance(value, pd.Series):
            one = encode_one(site, value, model.levels).reshape(1, -1)
            action[name] = np.broadcast_to(one, (people, site.size))
        elif len(value) != people or site.size != 1 or value.isna().any():
            raise CausalExemptError(
                f"do: a Series for {name!r} needs a value for each of the {people} rows, in order."
            )
        elif _is_reordered(value.index, index):
            raise CausalExemptError(
                f"do: the Series for {name!r} has the rows of observed in another order. Pass "
                "series.loc[observed.index]."
            )
        else:
            action[name] = encode(site, value, model.levels)[:, None]
    return action


def _is_reordered(own: pd.Index, index: Any) -> bool:
    """Whether matching by label, as pandas would, and matching by position disagree."""
    return isinstance(index, pd.Index) and not own.equals(index) and set(own) == set(index)


def _enumerated(
    model: Model,
    evidence: KnownValues,
    action: Values,
    rules: Mapping[str, Rule],
    held: tuple[str, ...],
) -> Iterator[Outcomes]:
    """List every world, and give each person those that agree with them."""
    if model.inputs:
        raise NotEnumerableError("These people need not be among the rows of the inputs.")
    structure, sites = model.structure, model.sites
    grid = Grid(structure, structure.latents)
    which_action, actions = row_codes(np.hstack([np.zeros((len(evidence), 0)), *action.values()]))
    width = (len(actions) + 1) * sum(site.size for site in sites.values()) + structure.noise_size
    limit = _MAX_ENUMERATED_CELLS // width if structure.vectorised else _MAX_SLOW_SETTINGS

    def sweep() -> tuple[np.ndarray, Values, list[np.ndarray]]:
        if grid.size > limit:
            raise NotEnumerableError("Too many worlds.")
        _, noise, weights = next(grid.chunks(grid.size))
        factual, changed = grid.run(noise, {}, sites), []
        for index in range(len(actions)):
            do = take(action, np.full(len(weights), (which_action == index).argmax()))
            do |= applied(model, rules, factual) | {name: factual[name] for name in held}
            values = grid.run(noise, do, sites)
            changed.append(np.hstack(list(values.values())))
        return weights, factual, changed

    prior, factual, changed = grid.settle(sweep)
    known = evidence.sites | evidence.outcomes
    if evidence.outcomes:
        factual = factual | outcomes_of(model, factual)
    kind, _ = row_codes(np.hstack([which_action[:, None], *known.values()]))
    order = np.argsort(kind, kind="stable")
    for people in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1) if len(kind) else ():
        worlds = np.arange(len(prior))
        for name, value in known.items():
            worlds = worlds[agrees(model, name, factual[name][worlds], value[people[0]])]
            if not worlds.size:
                raise impossible(int(people[0]), name)
        outcome, table = row_codes(changed[which_action[people[0]]][worlds])
        weights = np.bincount(outcome, prior[worlds]) / prior[worlds].sum()
        check_result_size(len(people) * table.size)
        copies = np.tile(np.arange(len(table)), len(people))
        yield np.repeat(people, len(table)), weights[copies], table[copies]


def _weighted(
    model: Model,
    evidence: KnownValues,
    action: Values,
    rules: Mapping[str, Rule],
    held: tuple[str, ...],
    draws: int,
    seed: int,
    effective: np.ndarray,
) -> Iterator[Outcomes]:
    """Push each person's draws through the intervention. Fills in ``effective`` as it goes."""
    structure, rng, done, cells = model.structure, np.random.default_rng(seed), 0, 0
    changed = {*action, *rules}
    moved = descendants(model.graph, changed) - {*changed, *held}
    certain = determined(model, evidence.sites, len(evidence), moved)
    width = structure.noise_size + sum(site.size for site in model.sites.values())
    with progress("Counterfactuals", len(evidence)) as advance:
        for count, everyone in ((1, np.flatnonzero(certain)), (draws, np.flatnonzero(~certain))):
            step = max(_CELLS_AT_ONCE // (count * width), 1)
            for people in (everyone[at : at + step] for at in range(0, len(everyone), step)):
                own = evidence.take(people)
                particles = infer_noise(model, own.sites, people, count, rng)
                kept = _meet_outcomes(model, own, particles.noise[:, 0])
                rows, noise = people[kept.nonzero()[0]], particles.noise[:, 0, kept]
                observed = take(evidence.sites, rows)
                factual = structure.run(noise, observed, dict.fromkeys([*held, *read_by(rules)]))
                do = model.inputs_in(observed) | take(action, rows) | applied(model, rules, factual)
                do |= {name: factual[name] for name in held}
                if model.inputs:
                    do[ROW] = np.zeros((len(rows), 1))
                values = _run_keeping_observed(model, noise, do, observed)
                outcome, table = row_codes(np.hstack([rows[:, None], *values.values()]))
                if not certain[people[0]]:
                    effective[people] = particles.effective * kept.mean(axis=1)
                done, cells = done + len(people), cells + table.size
                # Extrapolated, so that too large a request fails at its start.
                check_result_size(cells * len(evidence) // done if done > 100 else cells)
                weights = np.bincount(outcome, (kept / kept.sum(axis=1, keepdims=True))[kept])
                yield table[:, 0].astype(np.intp), weights, table[:, 1:]
                advance(len(people))


def _meet_outcomes(model: Model, evidence: KnownValues, noise: np.ndarray) -> np.ndarray:
    """``(person, copy)``: whether the prediction and the decision are the observed ones."""
    kept, observed = np.ones(noise.shape[1:], bool), take(evidence.sites, (slice(None), None))
    if evidence.outcomes:
        found = outcomes_of(model, model.structure.run(noise, observed, model.output_sources))
    for name, value in evidence.outcomes.items():
        kept &= agrees(model, name, found[name], value[:, None])
        if (unmet := ~kept.any(axis=1)).any():
            person = unmet.argmax()
            # A black box cannot be solved for its inputs, and no draw hits a real number by chance.
            if len(np.unique(found[name][person])) > max(noise.shape[2] / 2, 8):
                raise CausalExemptError(
                    f"Row {evidence.rows[person]}: {name!r} is a real-valued score, and a "
                    "predictor cannot be solved for the features that the row lacks. Give those, "
                    f"or leave {name!r} out and give the decision."
                )
            raise impossible(int(evidence.rows[person]), name, noise.shape[2])
    return kept


def _run_keeping_observed(model: Model, noise: np.ndarray, do: Values, observed: Values) -> Values:
    """Run the model, giving a site that the action does not change its observed value exactly.

    Otherwise the round trip through the noise would leave a rounding error in it.
    """
    while True:
        values, restored = model.structure.run(noise, do, model.sites), {}
        for name, seen in observed.items():
            rounding, distance = model.rounding[name], np.abs(values[name] - seen)
            near = distance <= rounding.tolerance(seen) + 1e-9 * rounding.spread
            if (near & (distance > 0) & np.isnan(do.get(name, np.nan))).any():
                restored[name] = np.where(near, seen, do.get(name, np.nan))
        if not restored:
            return values
        do = do | restored


def _gather(parts: Iterator[Outcomes]) -> list[Outcomes]:
    gathered, cells = [], 0
    for part in parts:
        cells += part[2].size
        check_result_size(cells)
        gathered.append(part)
    return gathered


def check_result_size(cells: int) -> None:
    if cells > _MAX_RESULT_CELLS:
        raise CausalExemptError(
            f"The answer would hold over {_MAX_RESULT_CELLS:,} numbers. Ask about fewer people at "
            "a time, observe more of each, or lower num_samples."
        )

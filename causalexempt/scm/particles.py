"""Each person's posterior over their noise, as weighted draws."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.scm.abduction import Plan, only, plan_abduction
from causalexempt.scm.equations import Column, mechanisms, take
from causalexempt.scm.evidence import Evidence, agrees, impossible, outcomes_of
from causalexempt.scm.model import Model
from causalexempt.scm.program import Values
from causalexempt.scm.sites import noise_rows
from causalexempt.scm.sobol import around, as_noise, sobol
from causalexempt.scm.structure import probe_noise
from causalexempt.scm.symbols import row_codes

_CELLS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Particles:
    """Draws for some people.

    Attributes
    ----------
    noise
        ``(row, person * draw)``.
    weights
        ``(person, draw)``, summing to 1 for each person.
    effective
        For each person, how many equally weighted draws would be worth as much.
    """

    evidence: Evidence
    noise: np.ndarray
    weights: np.ndarray
    effective: np.ndarray


def posterior_particles(
    model: Model, evidence: Evidence, moved: Collection[str], draws: int, seed: int
) -> Iterator[Particles]:
    """Yield everyone's draws, a few people at a time. One draw stands for a point mass.

    ``moved`` names the sites whose distribution the coming intervention may change.
    """
    for alike, plan, observed in _plans(model, evidence):
        count = 1 if _is_determined(model, plan, moved) else draws
        step = max(_CELLS_AT_ONCE // (count * (model.program.noise_size + len(observed) + 1)), 1)
        for start in range(0, len(alike), step):
            some = alike.take(np.arange(start, min(start + step, len(alike))))
            yield _draw(model, plan, observed, some, count, seed)


def _plans(model: Model, evidence: Evidence) -> Iterator[tuple[Evidence, Plan, list[Column]]]:
    """Sort people by what is observed of them, and by which of it sits on a flat stretch."""
    program, latents = model.program, (*model.own, *model.latents)
    columns = [(name, i) for name, value in evidence.sites.items() for i in range(value.shape[1])]
    table = np.hstack([np.zeros((len(evidence), 0)), *evidence.sites.values()])
    pattern, masks = row_codes(~np.isnan(table))
    for index, mask in enumerate(masks):
        people = np.flatnonzero(pattern == index)
        observed = [column for column, seen in zip(columns, mask, strict=True) if seen]
        plan = plan_abduction(program, observed, latents, ())
        on_atom = np.zeros((len(people), len(observed)), bool)
        for column, atoms in plan.atoms.items():
            values = table[people, columns.index(column)]
            on_atom[:, observed.index(column)] = np.isin(values, atoms)
        on_atom[:, [observed.index(column) for column in plan.irregular]] |= _met_by_chance(
            model, plan.irregular, only(take(evidence.sites, people), observed), len(people)
        )
        kind, flags = row_codes(on_atom)
        for which, flag in enumerate(flags):
            smooth = [column for column, atom in zip(observed, flag, strict=True) if not atom]
            own = plan_abduction(program, smooth, latents, observed) if flag.any() else plan
            if own.stuck:
                raise CausalExemptError(
                    f"The mechanism of {own.stuck[0][0]!r} cannot be inverted: too many values of "
                    "its noise give the same result. Observe its inputs instead, or leave it out."
                )
            yield evidence.take(people[kind == which]), own, observed


def _met_by_chance(
    model: Model, columns: Sequence[Column], known: Values, people: int
) -> np.ndarray:
    """``(person, column)``: whether several prior draws give the very value that was observed.

    That finds a flat stretch whose level is the person's own, as in min(claim, their limit).
    """
    met = np.zeros((people, len(columns)), bool)
    if not columns:
        return met
    probe = probe_noise(model.program, seed=4)
    count = probe.shape[1]
    step = max(_CELLS_AT_ONCE // probe.size, 1)
    for some in np.split(np.arange(people), range(step, people, step)):
        forced = take(known, np.repeat(some, count))
        found = mechanisms(model.program, np.tile(probe, len(some)), forced, columns)
        for position, (name, index) in enumerate(columns):
            fits = agrees(found[position], forced[name][:, index], 1e-12)
            met[some, position] = fits.reshape(-1, count).sum(axis=1) > 1
    return met


def _is_determined(model: Model, plan: Plan, moved: Collection[str]) -> bool:
    """Whether the evidence leaves no doubt about anything that the intervention could bring out."""
    if plan.irregular or len(plan.spent_rows) < model.program.noise_size:
        return False
    return not any(model.sites[name].discrete and name in moved for name, _ in plan.explained)


def _draw(
    model: Model, plan: Plan, observed: list[Column], evidence: Evidence, count: int, seed: int
) -> Particles:
    program, people = model.program, len(evidence)
    # Everyone gets the same prior draws, so a person's answer does not depend on the other rows.
    points = around(sobol(program.noise_size, 1, [seed, 0]), count, [seed, 1])
    noise = np.tile(as_noise(points[:, 0]), people)
    owner = np.repeat(np.arange(people), count)
    forced = take(only(evidence.sites, observed), owner)
    factors = plan.weigh(noise, forced)

    checked = [column for column in observed if column not in plan.matched]
    for (name, index), found in zip(
        checked, mechanisms(program, noise, forced, checked), strict=True
    ):
        fits = agrees(found, forced[name][:, index], _precision(model))
        factors[name] = factors.get(name, 0) + np.where(fits, 0, -np.inf)
    factors = {name: factors[name] for name in model.sites if name in factors}
    if evidence.outcomes:
        alive = np.flatnonzero(sum(factors.values(), np.zeros(len(owner))) > -np.inf)
        found_outcomes = outcomes_of(
            model, program.run(noise[:, alive], take(forced, alive), model.output_sources)
        )
        for name, value in evidence.outcomes.items():
            factors[name] = np.full(len(owner), -np.inf)
            fits = agrees(found_outcomes[name], value[owner[alive]], _precision(model))
            factors[name][alive[fits.all(axis=1)]] = 0
            _check_matchable(name, found_outcomes[name], owner[alive], fits, evidence)

    weights, effective = np.full((people, count), 1 / count), np.full(people, float(count))
    rng = np.random.default_rng([seed, 2])
    # Outcomes are found only for draws that fit all else, and cases are weighed as a whole.
    joint = bool(evidence.outcomes or plan.other_cases)
    for names, rows in _independent_parts(model, list(factors), observed, joint):
        log_weight = np.zeros((people, count))
        for name in names:
            log_weight += factors[name].reshape(people, count)
            if (dead := np.flatnonzero(log_weight.max(axis=1) == -np.inf)).size:
                raise _no_match(int(evidence.rows[dead[0]]), name, count)
        part = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
        part /= part.sum(axis=1, keepdims=True)
        effective = np.minimum(effective, 1 / (part**2).sum(axis=1))
        # Weights of independent parts would multiply, and soon few draws would count. So a
        # person keeps the weights of one part, and the others are resampled.
        uneven = np.ptp(part, axis=1) > 1e-9
        keeps = uneven & (np.ptp(weights, axis=1) <= 1e-9)
        weights[keeps] = part[keeps]
        ranks = (rng.permutation(count) + 0.5) / count
        for person in np.flatnonzero(uneven & ~keeps):
            picked = np.searchsorted(part[person].cumsum(), ranks)
            noise[rows, person * count : (person + 1) * count] = noise[
                np.ix_(np.array(rows), person * count + picked)
            ]
    return Particles(evidence, noise, weights, effective)


def _check_matchable(
    name: str, found: np.ndarray, owner: np.ndarray, fits: np.ndarray, evidence: Evidence
) -> None:
    """A black box cannot be solved for its inputs, and no draw hits a real number by chance."""
    for person in np.setdiff1d(owner, owner[fits.all(axis=1)])[:1]:
        own = found[owner == person]
        if len(np.unique(own)) > max(len(own) / 2, 8):
            raise CausalExemptError(
                f"Row {evidence.rows[person]}: {name!r} is a real-valued score, and a predictor "
                "cannot be solved for the features that the row lacks. Give those, or leave "
                f"{name!r} out and give the decision."
            )


def _independent_parts(
    model: Model, factors: list[str], observed: list[Column], joint: bool
) -> Iterator[tuple[list[str], list[int]]]:
    """Groups of evidence that share no unobserved ancestor, each with the noise behind it."""
    # A loop's graph may lack edges.
    if joint or not model.program.vectorised:
        yield factors, list(range(model.program.noise_size))
        return
    known = [n for n, s in model.sites.items() if all((n, i) in observed for i in range(s.size))]
    graph = nx.restricted_view(model.graph, [], list(model.graph.out_edges(known)))
    behind = graph.subgraph(set(factors).union(*(nx.ancestors(graph, name) for name in factors)))
    for part in nx.weakly_connected_components(behind):
        latents = [latent for name in part for latent in model.sites[name].latents]
        yield [name for name in factors if name in part], sorted(noise_rows(latents))


def _precision(model: Model) -> float:
    return 2e-6 if model.rounding.float32 else 1e-7


def _no_match(row: int, site: str, count: int) -> CausalExemptError:
    if count == 1:
        return impossible(row, site)
    return CausalExemptError(
        f"Row {row} is impossible under this model, or too unlikely for {count:,} draws: none had "
        f"its value of {site!r} together with the rest of that row. Correct the value, leave it "
        "out, or raise num_samples."
    )

"""The joint distribution of the group and the decision, given some sites that may be continuous.

Each simulated person's values of the sites are evidence. Draws of the noise from its posterior, as
for a counterfactual, give P(Z, Y | evidence), so nothing is binned.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from causalexempt.audits.query import CausalQuery
from causalexempt.audits.sampling.estimators import output_table
from causalexempt.audits.sampling.people import REPLICATES, Replicate, Stream
from causalexempt.audits.sampling.refinement import Replicates
from causalexempt.estimates.intervals import Ends, Simulated
from causalexempt.information.shannon import coded_equivocation
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.roles.twins import group_shares, make_twins
from causalexempt.scm.values.rounding import distinct, row_codes, symbols
from causalexempt.scm.values.sobol import as_noise, ceil_power_of_two, sobol
from causalexempt.work import each

# A limit on work: the people of one replicate, in all groups together.
_PEOPLE = 2**9


class CodedTable(NamedTuple):
    """A sparse table of the group, the decision and some sites X: codes, and their probability.

    Attributes
    ----------
    responses
        The table ``p[z, (y, u)]``.
    unrevealed
        H(Z | X, Y, U), in bits. Only a sampled table has it.
    """

    z: np.ndarray
    y: np.ndarray
    x: np.ndarray
    mass: np.ndarray
    responses: np.ndarray
    unrevealed: float = np.nan


Measure = Callable[[CodedTable], Ends]


def sampled_cells(
    query: CausalQuery, sites: Sequence[str], held: Sequence[int] = ()
) -> Callable[[Measure], Simulated]:
    """Gives any measure of the ``CodedTable``, whose interval allows for the steps between levels.

    The ``held`` rows of the noise, which must not change the sites, are given too.
    """
    replicates = [Replicate(query.seed, number) for number in range(REPLICATES)]
    runs = list(each(partial(_simulate, query, sites, list(held)), replicates, query.n_jobs))
    first = runs[0][0][0]
    # A kind of person that nobody was may yet have a chance of 3 in their number.
    unseen = 3 / REPLICATES / (first.x.max() + 1)

    def estimate(measure: Measure) -> Simulated:
        measured = [
            [(np.mean(ends), np.ptp(ends) / 2 + unseen, share) for ends in map(measure, levels)]
            for levels, share in runs
        ]
        ceiling = np.log2(max(first.z.max(), first.y.max()) + 1)
        return replace(Replicates.of(np.array(measured)).uncertainty, ceiling=ceiling)

    return estimate


def _simulate(
    query: CausalQuery, sites: Sequence[str], held: list[int], replicate: Replicate
) -> tuple[list[CodedTable], float]:
    """The cells from all of each person's draws, from half, and from a quarter.

    It also returns the share of probability that rests on single draws.
    """
    model = query.model
    structure = model.structure
    groups = group_shares(model, replicate)
    size = max((_PEOPLE if structure.vectorised else 2**4) // ceil_power_of_two(len(groups)), 8)
    noise = as_noise(sobol(structure.noise_size, 16 * size, replicate))
    twins = make_twins(model, groups, structure.run, noise, sites)
    y = symbols(twins.decision, model.output_rounding)
    x = symbols(twins.columns(sites), model.rounding_of(sites))
    responses = output_table(y.T[..., None], groups.shares)
    z, person = np.indices(y.shape).reshape(2, -1)
    known, _ = distinct([person, x.ravel(), y.ravel()])
    unrevealed = coded_equivocation(z, known, groups.shares[z] / (16 * size))

    evidence = {name: np.vstack([*value[:, :size]]) for name, value in twins.values.items()}
    people = np.arange(len(groups) * size)
    rng = np.random.default_rng(replicate.stream(Stream.POSTERIOR_NOISE))
    particles = infer_noise(model, evidence, people, size, rng)
    noise = particles.noise[:, 0]
    noise[held] = np.tile(twins.noise[held, :size], len(groups))[..., None]
    values = structure.run(
        noise.reshape(len(noise), -1), {}, [*model.protected, *model.output_sources]
    )
    y = symbols(model.decide(model.score(values)), model.output_rounding)
    draws = np.column_stack([groups.places(values), y, people.repeat(size)]).reshape(-1, size, 3)
    levels = []
    for kept in (size, size // 2, size // 4):
        cell, seen = row_codes(draws[:, :kept])
        z, y, x = seen.T
        mass = np.bincount(cell.ravel()) * groups.shares[x // size]
        # The groups get their exact shares, which the responses have.
        mass *= (groups.shares / np.bincount(z, mass))[z]
        levels.append(CodedTable(z, y, x, mass, responses, unrevealed))
    return levels, np.mean(1 / particles.effective)

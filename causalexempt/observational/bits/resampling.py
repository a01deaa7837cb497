"""A table of decisions under the Bayesian bootstrap (Rubin, 1981), and its bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from causalexempt.contrasts.sample import Sample
from causalexempt.estimates.bits import Bounds, Range
from causalexempt.estimates.intervals import LEVEL
from causalexempt.information.responses import (
    TooManyTypesError,
    erasure_bound,
    extremes,
    response_types,
    type_entropies,
)
from causalexempt.information.shannon import (
    bits,
    chance_information,
    crosstab,
    equivocation,
    examples,
    joint,
)

# These only limit work: the cells of a table, the most resamples, and how many serve where each is
# slow to measure.
MAX_SOLVER_SIZE = 2_000_000
_MOST = 200
FEWEST = 24
#: The chance that each end of a bound may miss.
_TAIL = LEVEL / 2


@dataclass(frozen=True)
class Decisions:
    """For each row of a sample: the code of its group and of its decision."""

    z: np.ndarray
    y: np.ndarray
    sample: Sample
    ordered: bool

    @property
    def mass(self) -> np.ndarray:
        return self.sample.mass

    @property
    def shares(self) -> np.ndarray:
        return self.mass / self.mass.sum()

    def margin(self, codes: np.ndarray) -> np.ndarray:
        """The joint distribution of the group and these codes."""
        return crosstab(self.z, codes, self.shares)

    def merged(self, x: np.ndarray) -> tuple["Decisions", np.ndarray]:
        """One row for each combination of group, decision and ``x``, with that row's ``x``."""
        sample, first = self.sample.merged(joint(joint(self.z, self.y), x))
        return Decisions(self.z[first], self.y[first], sample, self.ordered), x[first]


class Resamples:
    """Tables in which each person, or each cluster, has a random weight. The strata stay fixed.

    Attributes
    ----------
    z, y, x
        The group, the decision and the stratum of each cell.
    shares
        By resample and cell.
    """

    def __init__(self, table: Decisions, stratum: np.ndarray, rng: np.random.Generator) -> None:
        if table.sample.cluster is None:
            table, stratum = table.merged(stratum)
        sample = table.sample
        cell = joint(joint(table.z, table.y), stratum)
        first = examples(cell)
        self.z = table.z[first]
        self.y = table.y[first]
        self.x = stratum[first]
        count = np.clip(MAX_SOLVER_SIZE // len(first), FEWEST, _MOST)
        if sample.cluster is None:
            # A sum of exponential weights is a gamma variable.
            scale = sample.squares / sample.mass
            drawn = rng.gamma(sample.mass / scale, scale, (count, len(first)))
        else:
            by_cluster = sparse.csr_array((sample.mass, (cell, sample.cluster)))
            clusters = by_cluster.shape[1]
            drawn = np.array([by_cluster @ rng.exponential(size=clusters) for _ in range(count)])
        self.shares = drawn / drawn.sum(axis=1, keepdims=True)

    def tables(self, rows: np.ndarray, columns: np.ndarray, count: int | None = None) -> np.ndarray:
        """The joint distribution of two of ``z``, ``y`` and ``x``, in the first tables."""
        return np.array([crosstab(rows, columns, shares) for shares in self.shares[:count]])


def table_bounds(
    table: Decisions,
    strata: np.ndarray,
    resamples: Resamples,
    unique: tuple[float, float],
    exact: bool,
) -> Bounds:
    """The bounds over every causal model, and the same widened for sampling.

    ``unique`` is Uni(Z : Y | X_c) and its lower 95% end. ``exact`` strata are X_c itself.

    The ends have kinks, at which the bootstrap fails. So it resamples how far the rates move, and
    each end is widened by the most that such a move could do to it.
    """
    p_zy = table.margin(table.y)
    try:
        types = response_types(*p_zy.shape)
    except TooManyTypesError as error:
        return Bounds({}, str(error))
    flips, totals = extremes(p_zy, types)
    shares = p_zy.sum(axis=1)
    size = table.sample.size
    drawn = resamples.tables(resamples.z, resamples.y)
    moved = drawn / drawn.sum(-1, keepdims=True) - p_zy / shares[:, None]
    # A count that is low by chance also varies too little. As in Bernstein's inequality, a term
    # in 1 / n covers that: Poisson's bound on a decision that nobody happened to get.
    unseen = -np.log(_TAIL) / (size * shares)
    moves = [moved.max(axis=1).sum(-1), abs(moved.sum(axis=1)).max(-1)]
    reach = np.quantile(moves, 1 - _TAIL, axis=1) + unseen.max()
    wide_flips = (flips + reach * [-1, 1]).clip(0, 1)

    worth = bits(np.stack([shares, 1 - shares]), axis=0)
    remixed = abs(type_entropies(types, drawn.sum(-1)) - type_entropies(types, shares)).max(-1)
    changes = abs(moved).sum(-1) / 2 @ worth + remixed * flips[1]
    change = np.quantile(changes, 1 - _TAIL) + unseen @ worth
    wide_totals = (totals + np.array([-change, change])).clip(0, np.log2(min(p_zy.shape)))

    def widened(value: float, draws: np.ndarray, levels: int) -> float:
        """Chance makes the strata seem to say more, which lowers both of the ceilings."""
        bias = max(value - draws.mean(), chance_information(levels, strata.max() + 1, size))
        return value + bias + special.ndtri(1 - _TAIL / 2) * draws.std(ddof=1) + unseen.min()

    # Non-exempt bias is at most the total, and at most what X_c leaves unknown of the decision.
    left = float(equivocation(crosstab(table.y, strata, table.shares)))
    lefts = equivocation(resamples.tables(resamples.y, resamples.x, FEWEST))
    upper = min(totals[1], left)
    wide_upper = min(wide_totals[1], widened(left, lefts, p_zy.shape[1]))
    two_groups = len(shares) == 2
    if two_groups:
        p_zx = table.margin(strata)[None]
        tables = np.concatenate([p_zx, resamples.tables(resamples.z, resamples.x, FEWEST)])
        erased = erasure_bound(tables, wide_flips[1])
        upper = min(upper, erasure_bound(p_zx, flips[1])[0])
        wide_upper = min(wide_upper, widened(erased[0], erased[1:], 2))
    lower = min(unique[0], upper)
    ends = np.array([lower, upper, min(unique[1], lower), max(wide_upper, upper)])
    ranges = {
        "flip_rate": Range._make([*flips.tolist(), *wide_flips.tolist(), True, True]),
        "total": Range._make([*totals.tolist(), *wide_totals.tolist(), True, True]),
        "non_exempt": Range._make([*ends.tolist(), False, exact and two_groups]),
    }
    return Bounds(ranges)

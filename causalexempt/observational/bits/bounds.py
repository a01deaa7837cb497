"""A table's bounds over every causal model, and the same widened for sampling."""

import numpy as np
from scipy.special import ndtri

from causalexempt.estimates.bits import Bounds, Range
from causalexempt.estimates.intervals import LEVEL
from causalexempt.information.bounds import (
    TooManyTypesError,
    erasure_bound,
    extremes,
    response_types,
    type_entropies,
)
from causalexempt.information.shannon import bits, chance_information, crosstab, equivocation
from causalexempt.observational.bits.resampling import Resamples
from causalexempt.observational.bits.stratification import Decisions

# The chance that each end may miss.
_TAIL = LEVEL / 2
_SOLVED = 24


def table_bounds(
    table: Decisions,
    strata: np.ndarray,
    resamples: Resamples,
    unique: tuple[float, float],
    exact: bool,
) -> Bounds:
    """``unique`` is Uni(Z : Y | X_c) and its lower 95% end. ``exact`` strata are X_c itself.

    The ends have kinks, at which the bootstrap fails. So it resamples how far the rates move, and
    each end is widened by the most that such a move could do to it.
    """
    p = table.mass / table.mass.sum()
    p_zy, p_zx, p_yx = (
        crosstab(*pair, p) for pair in ((table.z, table.y), (table.z, strata), (table.y, strata))
    )
    try:
        types = response_types(*p_zy.shape)
    except TooManyTypesError as error:
        return Bounds({}, str(error))
    (flips, totals), shares, size = extremes(p_zy, types), p_zy.sum(axis=1), table.sample.size
    drawn = resamples.tables(resamples.z, resamples.y)
    moved = drawn / drawn.sum(-1, keepdims=True) - p_zy / shares[:, None]
    # A count that is low by chance also varies too little. As in Bernstein's inequality, a term
    # in 1 / n covers that: Poisson's bound on a decision that nobody happened to get.
    unseen = -np.log(_TAIL) / (size * shares)
    moves = [moved.max(axis=1).sum(-1), np.abs(moved.sum(axis=1)).max(-1)]
    reach = np.quantile(moves, 1 - _TAIL, axis=1) + unseen.max()
    wide_flips = (flips + reach * [-1, 1]).clip(0, 1)

    worth, entropies = bits(np.stack([shares, 1 - shares]), axis=0), type_entropies(types, shares)
    remixed = np.abs(type_entropies(types, drawn.sum(-1)) - entropies).max(-1) * flips[1]
    change = np.quantile(np.abs(moved).sum(-1) / 2 @ worth + remixed, 1 - _TAIL) + unseen @ worth
    wide_totals = (totals + change * np.array([-1, 1])).clip(0, np.log2(min(p_zy.shape)))

    def widened(value: float, draws: np.ndarray, levels: int) -> float:
        """Chance makes the strata seem to say more, which lowers both of the ceilings."""
        bias = max(value - draws.mean(), chance_information(levels, p_zx.shape[1], size))
        return float(value + bias + ndtri(1 - _TAIL / 2) * draws.std(ddof=1) + unseen.min())

    left = float(equivocation(p_yx))
    ceilings = [totals[1], left]
    wide = [
        wide_totals[1],
        widened(left, equivocation(resamples.tables(resamples.y, resamples.x, _SOLVED)), len(p_yx)),
    ]
    if len(shares) == 2:
        own, most = erasure_bound(np.stack([p_zx]), flips[1])[0], wide_flips[1]
        every = erasure_bound(
            np.concatenate([[p_zx], resamples.tables(resamples.z, resamples.x, _SOLVED)]), most
        )
        ceilings.append(own)
        wide.append(widened(every[0], every[1:], 2))
    upper = float(min(ceilings))
    lower = min(unique[0], upper)
    return Bounds(
        {
            "flip_rate": Range._make([*flips.tolist(), *wide_flips.tolist(), True, True]),
            "total": Range._make([*totals.tolist(), *wide_totals.tolist(), True, True]),
            "non_exempt": Range(
                lower,
                upper,
                min(unique[1], lower),
                max(float(min(wide)), upper),
                False,
                exact and len(shares) == 2,
            ),
        }
    )

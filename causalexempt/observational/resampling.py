"""The measures of a stratified table, with their errors from the bootstrap."""

import numpy as np

from causalexempt.information.shannon import bits
from causalexempt.information.unique import unique_information
from causalexempt.observational.matching import Decisions
from causalexempt.observational.measures import joint
from causalexempt.results.uncertainty import Resampled

_MOST, _FEWEST = 200, 24
# Cells of all resampled tables together. Past two groups each table needs the iterative solver.
_CELLS, _SOLVED_CELLS = 2_000_000, 20_000


class Resamples:
    """Tables of as many people, drawn with replacement. The strata stay as they are."""

    def __init__(self, table: Decisions, stratum: np.ndarray, rng: np.random.Generator) -> None:
        table, self.x = table.merged(stratum)
        self.z, self.y, people = table.z, table.y, table.people
        self.people = int(people.sum())
        count = int(np.clip(_CELLS // len(people), _FEWEST, _MOST))
        self.shares = rng.multinomial(self.people, people / self.people, count) / self.people

    def visible(self) -> np.ndarray:
        return self._information(0 * self.x)

    def conditional(self) -> np.ndarray:
        return self._information(self.x)

    def unique(self, tolerance: float) -> np.ndarray:
        """Uni of the first tables: all of them where there is a closed form."""
        groups, decisions, strata = (int(v.max()) + 1 for v in (self.z, self.y, self.x))
        count = _MOST if groups == 2 else _SOLVED_CELLS // (groups * decisions * strata)
        shares = self.shares[: max(count, _FEWEST)]
        p_zy, p_zx = (
            _sums(self.z * width + codes, shares, groups * width).reshape(-1, groups, width)
            for codes, width in ((self.y, decisions), (self.x, strata))
        )
        return np.maximum(unique_information(p_zy, p_zx, tolerance).value, 0.0)

    def _information(self, x: np.ndarray) -> np.ndarray:
        zx = joint(self.z, x)
        h_zx, h_yx, h_zyx, h_x = (
            bits(_sums(codes, self.shares), axis=1)
            for codes in (zx, joint(self.y, x), joint(self.y, zx), x)
        )
        return np.maximum(h_zx - h_x - h_zyx + h_yx, 0.0)


def _sums(codes: np.ndarray, shares: np.ndarray, length: int = 0) -> np.ndarray:
    return np.array([np.bincount(codes, row, length) for row in shares])


def resampled(
    value: float,
    draws: np.ndarray,
    people: float,
    *,
    below: float,
    above: float,
    p_value: float,
    ceiling: float,
) -> Resampled:
    roots = np.sqrt(np.maximum(draws, 0.0))
    return Resampled(
        value=value,
        root_mean=float(roots.mean()),
        root_spread=float(roots.std(ddof=1)),
        bias=float(draws.mean() - value),
        resamples=len(draws),
        people=people,
        below=below,
        above=above,
        p_value=p_value,
        ceiling=ceiling,
    )

"""The measures of a stratified table under the Bayesian bootstrap (Rubin, 1981)."""

import numpy as np
from scipy import sparse

from causalexempt.information.shannon import coded_information, crosstab, joint
from causalexempt.information.unique import unique_information
from causalexempt.observational.bits.measures import MAX_SOLVER_SIZE
from causalexempt.observational.bits.stratification import Decisions

_MOST, _FEWEST = 200, 24


class Resamples:
    """Tables in which each person, or each cluster, has a random weight. The strata stay fixed."""

    def __init__(self, table: Decisions, stratum: np.ndarray, rng: np.random.Generator) -> None:
        table, x = table.merged(stratum)
        sample, cell = table.sample, joint(joint(table.z, table.y), x)
        first = np.unique(cell, return_index=True)[1]
        self.z, self.y, self.x = table.z[first], table.y[first], x[first]
        count = int(np.clip(MAX_SOLVER_SIZE // len(first), _FEWEST, _MOST))
        if sample.cluster is None:
            # A sum of exponential weights is a gamma variable.
            scale = sample.squares / sample.mass
            drawn = rng.gamma(sample.mass / scale, scale, (count, len(first)))
        else:
            by_cluster = sparse.csr_array((sample.mass, (cell, sample.cluster)))
            weights = (rng.exponential(size=by_cluster.shape[1]) for _ in range(count))
            drawn = np.array([by_cluster @ own for own in weights])
        self.shares = drawn / drawn.sum(axis=1, keepdims=True)

    def visible(self) -> np.ndarray:
        return coded_information(self.z, self.y, 0 * self.x, self.shares)

    def conditional(self) -> np.ndarray:
        return coded_information(self.z, self.y, self.x, self.shares)

    def unique(self, tolerance: float) -> np.ndarray:
        """Uni of the first tables: all of them for two groups, where there is a closed form."""
        count = None if self.z.max() == 1 else _FEWEST
        p_zy, p_zx = (self.tables(self.z, codes, count) for codes in (self.y, self.x))
        return np.maximum(unique_information(p_zy, p_zx, tolerance).value, 0.0)

    def tables(self, rows: np.ndarray, columns: np.ndarray, count: int | None = None) -> np.ndarray:
        """The joint distribution of two of ``z``, ``y`` and ``x``, in the first tables."""
        return np.array([crosstab(rows, columns, own) for own in self.shares[:count]])

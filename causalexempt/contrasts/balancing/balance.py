"""Least squares on the features' lines and fixed effects, which mends what the learners leave.

Learners shrink, most of all the effects of rare levels. People who share a level then share an
error, in the group and in the outcome, and that looks like a gap. Weights that balance those terms
exactly remove it (Athey, Imbens and Wager, 2018).
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from causalexempt.contrasts.balancing.features import Feature
from causalexempt.contrasts.balancing.sieve import indicators
from causalexempt.contrasts.sample import Sample

#: The relative size of what is only rounding, once it has been through an iterative solver.
ROUNDING = float(np.sqrt(np.finfo(float).eps))


class Balance:
    """The projection on those terms, among some ``rows``, whose people are ``sample``."""

    def __init__(self, features: Sequence[Feature], rows: np.ndarray, sample: Sample) -> None:
        lines = [line for own in features if not own.fixed_effects for line in own.lines(rows)]
        blocks = [sparse.csr_array(np.column_stack([np.ones(len(rows)), *lines]))]
        for own in (own for own in features if own.fixed_effects):
            present, codes = np.unique(own.codes[rows], return_inverse=True)
            blocks.append(indicators(codes, len(present)))
        self._root = np.sqrt(sample.mass)
        design = sparse.diags_array(self._root) @ sparse.hstack(blocks, format="csr")
        lengths = np.sqrt((design**2).sum(axis=0))
        self._design = design @ sparse.diags_array(1 / np.where(lengths > 0, lengths, 1))
        people, rank = sample.people.sum(), design.shape[1] - len(blocks) + 1
        #: The degrees of freedom that are left.
        self.degrees_of_freedom = int(people - rank)
        #: What undoes the shrinking of a sum of squared residuals.
        self.inflation = float(people / max(people - rank, 1))

    def residual(self, values: np.ndarray) -> np.ndarray:
        scaled, tolerance = self._root * values, ROUNDING**1.5
        most = 10 * self._design.shape[1]
        fit = lsmr(self._design, scaled, atol=tolerance, btol=tolerance, conlim=0, maxiter=most)[0]
        left = scaled - self._design @ fit
        if np.linalg.norm(left) <= ROUNDING * np.linalg.norm(scaled):
            return np.zeros(len(values))
        return left / self._root

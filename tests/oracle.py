"""Unique information by a general conic solver. It shares no code with the package."""

import warnings

import cvxpy as cp
import numpy as np
from scipy import sparse

_ATTEMPTS = (
    ("CLARABEL", {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}),
    ("CLARABEL", {"max_step_fraction": 0.8}),
    ("ECOS", {"abstol": 1e-9, "reltol": 1e-9, "feastol": 1e-9, "max_iters": 500}),
    ("SCS", {"eps": 1e-9, "max_iters": 200_000}),
)


def unique_information(p_ta, p_tb) -> float:
    """Uni(T:A|B) = H(T|B) - max H_Q(T|A,B) in bits, over Q with the two given marginals."""
    p_ta, p_tb = np.asarray(p_ta, float), np.asarray(p_tb, float)
    t, a, b = np.nonzero((p_ta > 0)[:, :, None] & (p_tb > 0)[:, None, :])
    # The solvers' tolerances are absolute, so they do best when a typical cell is near 1.
    scale = len(t)
    q = cp.Variable(len(t))
    by_cell = _summation(a * p_tb.shape[1] + b)
    m = cp.Variable(by_cell.shape[0])
    problem = cp.Problem(
        cp.Minimize(cp.sum(cp.rel_entr(q, by_cell.T @ m))),
        [
            by_cell @ q == m,
            _summation(t * p_ta.shape[1] + a) @ q == scale * p_ta[p_ta > 0],
            _summation(t * p_tb.shape[1] + b) @ q == scale * p_tb[p_tb > 0],
        ],
    )
    rows, columns = np.nonzero(p_tb)
    given_b = -p_tb[rows, columns] @ np.log2(p_tb[rows, columns] / p_tb.sum(0)[columns])
    for solver, options in _ATTEMPTS:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the status below says the same
                problem.solve(solver=solver, warm_start=False, **options)
        except cp.SolverError:
            continue
        if problem.status == cp.OPTIMAL:
            return max(0.0, float(given_b + problem.solution.opt_val / scale / np.log(2)))
    raise RuntimeError(f"No solver reached an optimum on shapes {p_ta.shape} and {p_tb.shape}.")


def _summation(labels):
    """The matrix that adds up the entries that share a label, in the order of the labels."""
    _, row = np.unique(labels, return_inverse=True)
    return sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))))

"""Time unique_information against cvxpy + Clarabel, both to within 1e-6 bits.

    python benchmarks/solver.py [--tables N]

Times are CPU seconds on one thread. The baseline has a variable only for each cell that the
marginals allow, is compiled once for a whole batch, and is timed at the loosest of its tolerances
that reaches the accuracy. Attempts at looser ones are not counted. Errors are measured from our
own certified bracket at 1e-8.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import time
import warnings

import cvxpy as cp
import numpy as np
from scipy import sparse

import causalexempt as ce

ACCURACY = 1e-6
BASELINE_TOLERANCES = (1e-6, 1e-7, 1e-8, 1e-9)
# Shape of T x A x B, tables in one call, and the speed-up that we aim for.
CASES = (
    ((2, 10, 10), 1, 3),
    ((2, 50, 50), 1, 15),
    ((16, 16, 16), 1, 15),
    ((32, 32, 32), 1, 200),
    ((2, 2, 16), 1000, 100),
    ((3, 2, 16), 1000, None),
)


def dense(rng, shape):
    """A joint table drawn uniformly from the simplex."""
    return rng.exponential(size=shape)


def sparse_joint(rng, shape):
    """Four fifths of the joint table's cells are 0."""
    p = rng.exponential(size=shape) * (rng.random(shape) < 0.2)
    return p if p.any() else sparse_joint(rng, shape)


def sparse_pairs(rng, shape):
    """Half of each pair table is 0, so the baseline has only a quarter of the variables."""
    size_t, size_a, size_b = shape
    first, second = (
        rng.exponential(size=(size_t, size))
        * rng.permuted(np.tile(np.arange(size) % 2, (size_t, 1)), axis=1)
        for size in (size_a, size_b)
    )
    return first[:, :, None] * second[:, None, :]


def summation(labels):
    _, row = np.unique(labels, return_inverse=True)
    return sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))))


def clarabel(p_ta, p_tb, tolerance):
    """Uni for each pair of a batch, or NaN where Clarabel fails."""
    in_a, in_b = p_ta.any(0), p_tb.any(0)
    t, a, b = np.nonzero(in_a[:, :, None] & in_b[:, None, :])
    by_cell = summation(a * in_b.shape[1] + b)
    q, m = cp.Variable(len(t)), cp.Variable(by_cell.shape[0])
    # Marginals scaled up by the number of cells make Clarabel both faster and more accurate.
    wanted = len(t) * np.hstack([p_ta[:, in_a], p_tb[:, in_b]])
    marginals = cp.Parameter(wanted.shape[1]) if len(wanted) > 1 else wanted[0]
    sums = sparse.vstack([summation(t * in_a.shape[1] + a), summation(t * in_b.shape[1] + b)])
    problem = cp.Problem(
        cp.Minimize(cp.sum(cp.rel_entr(q, by_cell.T @ m))),
        [by_cell @ q == m, sums @ q == marginals],
    )
    options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
    minima = np.full(len(wanted), np.nan)
    for n, row in enumerate(wanted):
        if len(wanted) > 1:
            marginals.value = row
        try:
            problem.solve(solver=cp.CLARABEL, max_threads=1, **options)
        except cp.SolverError:
            continue
        minima[n] = problem.solution.opt_val
    posterior = p_tb / np.maximum(p_tb.sum(1, keepdims=True), 1e-300)
    given_b = -(p_tb * np.log2(np.maximum(posterior, 1e-300))).sum((1, 2))
    return given_b + minima / len(t) / np.log(2)


def timed(function, *arguments):
    """The result, and the least CPU time of as many runs as fit in a quarter of a second."""
    times = []
    while sum(times) < 0.25:
        start = time.process_time()
        result = function(*arguments)
        times.append(time.process_time() - start)
    return result, min(times)


def compare(p_ta, p_tb):
    """Our seconds and error, then the baseline's seconds, error and number of failures."""
    truth = ce.unique_information(p_ta, p_tb, tol=1e-8)
    ours, seconds = timed(ce.unique_information, p_ta, p_tb, ACCURACY)
    if not (truth.converged.all() and ours.converged.all()):
        raise SystemExit(f"Our solver did not converge on shapes {p_ta.shape} and {p_tb.shape}.")
    attempts = []
    for tolerance in BASELINE_TOLERANCES:
        theirs, their_seconds = timed(clarabel, p_ta, p_tb, tolerance)
        errors = np.abs(theirs - truth.value)
        attempts.append((their_seconds, np.fmax.reduce(errors), np.isnan(errors).sum()))
        if not attempts[-1][1] > ACCURACY:
            break
    # If no tolerance is accurate enough, the attempt that came nearest stands.
    best = min(attempts, key=lambda attempt: np.nan_to_num(attempt[1], nan=np.inf))
    return seconds, np.abs(ours.value - truth.value).max(), *best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=2, help="random tables for each row")
    tables = parser.parse_args().tables
    warnings.filterwarnings("ignore", module="cvxpy")
    warnings.filterwarnings("ignore", message="Solution may be inaccurate")
    print("| Shape | Tables | Ours, ms | Error | Clarabel, ms | Error | Failed | Speed-up | Aim |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    for shape, batch, aim in CASES:
        for kind in (dense, sparse_joint, sparse_pairs):
            rng = np.random.default_rng(0)
            runs = []
            for _ in range(tables if batch == 1 else 1):
                p = np.array([kind(rng, shape) for _ in range(batch)])
                p /= p.sum((1, 2, 3), keepdims=True)
                runs.append(compare(p.sum(3), p.sum(2)))
            ours, our_error, theirs, their_error, failed = np.array(runs).T
            speed_up = theirs.sum() / ours.sum()
            name = "x".join(map(str, shape)) + (f", batch of {batch:,}" if batch > 1 else "")
            verdict = f"{aim}x, {'met' if speed_up >= aim else 'missed'}" if aim else "none"
            print(
                f"| {name} | {kind.__name__.replace('_', ' ')} | {1e3 * ours.mean():.2f} "
                f"| {our_error.max():.0e} | {1e3 * theirs.mean():,.1f} "
                f"| {np.fmax.reduce(their_error):.0e} | {failed.sum():.0f} | {speed_up:,.0f}x "
                f"| {verdict} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

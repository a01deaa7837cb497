import numpy as np
import pytest
from scipy.linalg import block_diag

import causalexempt as ce
from causalexempt.information.shannon import entropy, mutual_information
from causalexempt.information.solver.solve import binary_unique, certify, merge_symbols, presolve
from tests import oracle
from tests.information import tables

FIRST, SECOND = tables.dense(np.random.default_rng(0), 6, 4, 5)
PRIOR = FIRST.sum(1, keepdims=True)
NOISE = PRIOR * [0.2, 0.3, 0.5]
GROUP = np.eye(2)[[0, 0, 0, 1, 1, 1]]


def columns(p):
    return sorted(map(tuple, p.T.tolist()))


def test_proportional_columns_merge_and_empty_ones_go():
    p = np.array([[1, 0, 2, 1, 0, 0], [2, 0, 4, 3, 1, 5], [0, 0, 0, 0, 1, 5]]) / 32
    assert columns(32 * merge_symbols(p)) == [(0, 6, 6), (1, 3, 0), (3, 6, 0)]


def test_columns_merge_through_rounding_but_not_past_it():
    p = FIRST[:, :1] * np.random.default_rng(0).random(1000)
    assert merge_symbols(p).shape == (6, 1)
    p[0, 0] *= 1 + 1e-9
    assert merge_symbols(p).shape == (6, 2)


def test_a_tiny_entry_keeps_a_column_apart_from_one_with_a_zero():
    p = np.array([[1, 2, 1, 0], [1, 2, 1, 1], [0, 0, 1e-20, 1]])
    merged = merge_symbols(p)
    assert (1, 1, 1e-20) in columns(merged)
    assert merged.sum(1) == pytest.approx(p.sum(1))


@pytest.mark.parametrize(
    ("first", "second"),
    [(NOISE, SECOND), (FIRST, np.diag(PRIOR[:, 0])), (PRIOR * GROUP, PRIOR * GROUP[:, ::-1])],
    ids=["A is noise", "B is T", "A is B"],
)
def test_an_exact_zero_is_exact(first, second):
    assert certify(first, second, 1e-6) == (0.0, 0.0)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (FIRST, NOISE, mutual_information(FIRST)),
        (PRIOR * GROUP, SECOND, entropy(GROUP.T @ SECOND) - entropy(SECOND.sum(0))),
        (
            FIRST,
            PRIOR * GROUP,
            ce.conditional_mutual_information(FIRST[..., None] * GROUP[:, None]),
        ),
    ],
    ids=["B is noise", "A is a function of T", "B is a function of T"],
)
def test_closed_forms_need_no_solver(first, second, expected):
    assert not presolve(first, second).blocks
    result = ce.unique_information(first, second, tol=0.1)
    assert result.value == pytest.approx(expected, abs=1e-14)
    assert result.lower <= expected <= result.upper <= result.lower + 1e-11


@pytest.mark.parametrize("swap", [False, True], ids=["told by B", "told by A"])
def test_blocks_and_repeated_rows(swap):
    rng = np.random.default_rng(1)
    parts = [tables.dense(rng, size, 4, 3) for size in (1, 2, 3, 4)]
    first = np.vstack([part[0] for part in parts]) / 4
    second = block_diag(*(part[1] for part in parts)) / 4
    order = rng.permutation(20)
    first, second = (np.vstack([0.3 * p, 0.7 * p])[order] for p in (first, second))
    if swap:
        first, second = second, first
    assert sorted(len(block) for block, _ in presolve(first, second).blocks) == [3, 4]
    lower, upper = certify(first, second, 1e-8)
    assert upper - lower <= 1e-8
    assert lower == pytest.approx(oracle.unique_information(first, second), abs=1e-7)


def test_the_binary_form_stays_accurate_over_many_symbols():
    # Against a constant B, Uni is I(T;A).
    first = np.random.default_rng(0).dirichlet(np.full(200_000, 0.3)).reshape(2, -1)
    value = binary_unique(first[None], first.sum(1)[None, :, None])[0]
    assert value == pytest.approx(mutual_information(first), abs=1e-13)

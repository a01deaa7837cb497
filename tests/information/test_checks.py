import numpy as np
import pytest

import causalexempt as ce
from causalexempt.information.shannon import as_table

COPY = np.eye(2) / 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[0.6, 0.5], [-0.1, 0.0]], r"p_ta\[1, 0\] is negative"),
        ([[0.5, np.nan], [0.0, 0.5]], r"p_ta\[0, 1\] is NaN"),
        ([[0.5, np.inf], [0.0, 0.5]], "infinite"),
        ([[0.5, None], [0.0, 0.5]], "NaN"),
        ([[]], "empty"),
        ([[0.5], [0.25, 0.25]], "equal length"),
        ([["a", "b"], ["c", "d"]], "real numbers"),
        (COPY + 0j, "real numbers"),
        ({"a": 1}, "real numbers"),
        (np.ma.masked_equal(COPY, 0), "masked"),
        ([0.5, 0.5], "at least 2 axes"),
        ([[3, 1], [1, 3]], "sums to 8, not 1.*divide by the sum"),
        (np.zeros((2, 2)), "all 0"),
        (np.full((2, 2), 1e308), "sums to inf"),
        ([COPY, 2 * COPY], r"p_ta\[1\] sums to 2"),
        ([[0.7, 0.0], [0.0, 0.3]], "disagree about T.*differ by 0.2"),
        (np.eye(3) / 3, "3 symbols of T but p_tb has 2"),
        (np.broadcast_to(np.float32(1e-12), (10**6, 10**6)), "limit"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.unique_information(table, COPY)


def test_batches_must_broadcast():
    with pytest.raises(ce.CausalExemptError, match="do not broadcast"):
        ce.unique_information([COPY] * 3, [COPY] * 2)


def test_a_broadcast_past_the_limit_is_refused():
    many = np.broadcast_to(COPY, (10**5, 2, 2))
    with pytest.raises(ce.CausalExemptError, match=r"would have .* cells .* the limit is"):
        ce.unique_information(many[:, None], many)


def test_sources_too_large_to_couple_are_refused():
    first, second = np.random.default_rng(0).dirichlet(np.ones(10**4), size=(2, 3)) / 3
    with pytest.raises(ce.CausalExemptError, match=r"joint table of A and B.*limit"):
        ce.unique_information(first, second)


@pytest.mark.parametrize("tol", [0, -1e-6, np.nan, np.inf, "1e-6", None, True])
def test_tol_must_be_positive(tol):
    with pytest.raises(ce.CausalExemptError, match="tol must be"):
        ce.unique_information(COPY, COPY, tol)


def test_an_unknown_solver_gets_a_suggestion():
    with pytest.raises(ce.CausalExemptError, match="Did you mean 'newton'"):
        ce.unique_information(COPY, COPY, solver="Newtn")


def test_the_rank_is_checked():
    with pytest.raises(ce.CausalExemptError, match=r"needs 3 axes.*\(2, 2\)"):
        as_table(COPY, "pmf", 3)


def test_float32_slack_is_accepted_and_the_input_is_left_alone():
    p = np.random.default_rng(0).dirichlet(np.ones(60)).reshape(3, 4, 5)
    first, second = p.sum(2).astype(np.float32), p.sum(1) * (1 + 1e-7)
    before = second.copy()
    rough = ce.unique_information(first, second, 1e-8)
    assert rough.converged
    assert rough.value == pytest.approx(ce.unique_information(p.sum(2), p.sum(1)).value, abs=2e-6)
    assert (second == before).all()


def test_a_rare_symbol_of_t_in_one_table_only_is_dropped():
    first = [[0.5, 0.0], [0.0, 0.5], [1e-9, 0.0]]
    assert ce.unique_information(first, [[0.5], [0.5], [0.0]]).value == pytest.approx(1)

import dataclasses
import json
import tracemalloc

import numpy as np
import pytest

import causalexempt as ce
from causalexempt.information.shannon import equivocation
from causalexempt.information.solver import iterative, solve
from tests import oracle
from tests.information import tables

# The oracle's own accuracy.
ORACLE = 2e-7
each_family = pytest.mark.parametrize("family", tables.FAMILIES, ids=lambda f: f.__name__)


@each_family
@pytest.mark.parametrize("size_t", [2, 3, 6])
def test_each_solver_brackets_the_oracle(family, size_t):
    rng = np.random.default_rng(size_t)
    for _ in range(4):
        first, second = family(rng, size_t, *rng.integers(2, 8, size=2))
        expected = oracle.unique_information(first, second)
        for solver in ("auto", "newton", "scaling"):
            result = ce.unique_information(first, second, solver=solver)
            # Scaling alone can stall when A is nearly a copy of B. It must then say so.
            assert result.converged or (solver, family) == ("scaling", tables.near_copy)
            assert result.converged == (result.upper - result.lower <= 1e-6)
            assert 0 <= result.lower <= result.value <= result.upper
            assert result.lower - ORACLE <= expected <= result.upper + ORACLE


@each_family
def test_swapping_the_sources_shifts_the_bracket_by_their_informations(family):
    rng = np.random.default_rng(0)
    for _ in range(10):
        first, second = family(rng, *rng.integers(2, 9, size=3))
        one, other = solve.certify(first, second, 1e-8), solve.certify(second, first, 1e-8)
        shift = equivocation(second) - equivocation(first)
        assert max(one[1] - one[0], other[1] - other[0]) <= 1e-8
        assert max(one[0], other[0] + shift) <= min(one[1], other[1] + shift) + 1e-13


@each_family
@pytest.mark.parametrize("size_t", [1, 2, 4])
def test_a_batch_agrees_with_one_table_at_a_time(family, size_t):
    rng = np.random.default_rng(1)
    first, second = map(np.array, zip(*(family(rng, size_t, 3, 5) for _ in range(12)), strict=True))
    batch = ce.unique_information(first, second)
    alone = np.array([solve.certify(*pair, 1e-8) for pair in zip(first, second, strict=True)])
    assert batch.converged.all()
    assert (np.maximum(batch.lower, alone[:, 0]) <= np.minimum(batch.upper, alone[:, 1])).all()


def erasure(size, chance):
    return np.hstack([(1 - chance) * np.eye(size), np.full((size, 1), chance)]) / size


@pytest.mark.parametrize("size", [2, 5, 70])
def test_erasure_channels_and_broadcasting(size):
    # A channel that erases less has the other as its garbling, so Uni is the gap in information.
    chance_a, chance_b = np.array([0.1, 0.4, 0.9]), np.array([0.0, 0.5])
    first = np.array([erasure(size, chance) for chance in chance_a])
    second = np.array([erasure(size, chance) for chance in chance_b])
    result = ce.unique_information(first[:, None], second)
    expected = np.maximum(chance_b - chance_a[:, None], 0) * np.log2(size)
    assert result.converged.all()
    assert ((result.lower <= expected) & (expected <= result.upper)).all()
    assert (result.value[expected == 0] == 0).all()


def test_a_large_problem_is_solved_without_its_three_way_table():
    first, second = tables.sets(np.random.default_rng(0), 200, 150, 100)
    tracemalloc.start()
    result = ce.unique_information(first, second, 1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged
    assert peak < first.nbytes * second.shape[1] / 2
    with pytest.raises(ce.CausalExemptError, match='Use solver="auto"'):
        ce.unique_information(first, second, solver="newton")


@pytest.mark.parametrize("solver", ["newton", "scaling"])
def test_giving_up_early_keeps_the_bounds_true(solver):
    first, second = tables.sets(np.random.default_rng(0), 12, 12, 12)
    expected = oracle.unique_information(first, second)
    lower, upper = solve.certify(first, second, 1e-7, 0.9 * expected, solver=solver)
    assert 0.9 * expected < lower <= expected <= upper
    assert upper - lower > 1e-6
    lower, upper = solve.certify(first, second, 1e-7, 1.1 * expected, solver=solver)
    assert upper - lower <= 1e-7


@pytest.mark.parametrize(("stalled", "shape"), [("newton", (4, 5, 6)), ("scaling", (20, 20, 20))])
def test_one_solver_takes_over_when_the_other_stalls(monkeypatch, stalled, shape):
    first, second = tables.sparse(np.random.default_rng(0), *shape)
    first = 0.9 * first + 0.1 * first.mean(1, keepdims=True)
    second = 0.9 * second + 0.1 * second.mean(1, keepdims=True)
    calls = []

    def stall(*arguments):
        calls.append(arguments)
        return ([0.0], [np.inf]) if stalled == "newton" else iter([(0.0, np.inf)] * 10**4)

    monkeypatch.setattr(solve, stalled, stall)
    assert ce.unique_information(first, second).converged
    assert calls
    result = ce.unique_information(first, second, solver=stalled)
    assert not result.converged
    assert "stopped short" in repr(result)


def test_a_tolerance_below_rounding_is_not_claimed():
    result = ce.unique_information(erasure(2, 0.1), erasure(2, 0.4), 1e-17)
    assert result.converged is False
    assert result.lower <= 0.3 <= result.upper


@pytest.mark.parametrize("spread", [0.01, 1, 60])
def test_the_bounds_hold_for_any_proposal(spread):
    rng = np.random.default_rng(0)
    first, second = tables.sparse(rng, 4, 5, 6)
    best = equivocation(second) - oracle.unique_information(first, second)
    m, alpha, beta = (
        np.exp(spread * rng.normal(size=(200, *shape))) for shape in ((5, 6), (4, 5), (4, 6))
    )
    first, second = np.tile(first, (200, 1, 1)), np.tile(second, (200, 1, 1))
    assert iterative.floor(first, second, m, alpha, beta).max() <= best
    assert iterative.ceiling(first, second, alpha, beta).min() >= best


def test_one_table_gives_plain_numbers():
    result = ce.unique_information(erasure(2, 0.25), erasure(2, 0.75))
    assert [type(x) for x in (result.value, *result.interval("value"))] == [float] * 3
    assert result.converged is True
    assert json.loads(json.dumps(result.to_dict()))["value"] == pytest.approx(0.5)
    assert result.to_frame().loc["value", "upper"] == result.upper
    assert "Uni(T:A|B)   0.500000" in repr(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.value = 1.0
    with pytest.raises(ce.CausalExemptError, match="no measure 'synergy'"):
        result.interval("synergy")


def test_a_batch_gives_read_only_arrays():
    first = np.array([erasure(2, chance / 16) for chance in range(12)]).reshape(3, 4, 2, 3)
    result = ce.unique_information(first, erasure(2, 1.0))
    assert result.interval()[0].shape == result.converged.shape == (3, 4)
    assert json.loads(json.dumps(result.to_dict()))["value"][1][0] == pytest.approx(0.75)
    assert result.to_frame().loc[(2, 0), "value"] == pytest.approx(0.5)
    assert "[1, 0]   0.750000" in repr(result)
    assert "4 more" in repr(result)
    with pytest.raises(ValueError, match="read-only"):
        result.value[0, 0] = 0

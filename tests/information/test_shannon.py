import numpy as np
import pytest
from scipy import stats

from causalexempt.information.shannon import (
    bits,
    conditional_mutual_information,
    entropy,
    mutual_information,
)


def test_measures_agree_with_scipy():
    p = np.random.default_rng(0).dirichlet(np.ones(24)).reshape(2, 3, 4)
    p[0, 1] = 0
    p /= p.sum()

    def h(*summed):
        return stats.entropy(p.sum(summed).ravel(), base=2)

    assert entropy(p) == pytest.approx(h(), abs=1e-14)
    assert mutual_information(p.sum(2)) == pytest.approx(h(1, 2) + h(0, 2) - h(2), abs=1e-14)
    assert conditional_mutual_information(p) == pytest.approx(
        h(0) + h(1) - h() - h(0, 1), abs=1e-14
    )


@pytest.mark.parametrize("seed", range(20))
def test_rounding_never_makes_independence_negative(seed):
    x, y, z = np.random.default_rng(seed).dirichlet(np.ones(5), size=3)
    for value in (
        mutual_information(np.outer(x, y)),
        conditional_mutual_information(np.einsum("x,y,z->xyz", x, y, z)),
    ):
        assert type(value) is float
        assert 0 <= value < 1e-14


def test_a_certain_outcome_has_no_entropy_and_no_minus_sign():
    assert str(entropy([0, 1])) == "0.0"


def test_bits_takes_an_axis_and_any_mass():
    assert bits(np.array([[0.5, 0.25], [0.0, 2.0]]), axis=1).tolist() == [1.0, -2.0]

"""The pieces of a graph's program, against Pyro, SciPy and autograd."""

from functools import partial

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from scipy.interpolate import CubicSpline

from causalexempt.inference.graphs.design import EncodedVariable, RegressionTerm, as_tensor, design
from causalexempt.inference.graphs.distributions import Hurdle, OrderedLogistic, SinhArcsinh
from causalexempt.scm.couplings.families import coupling_of

RNG = np.random.default_rng(0)


def test_the_ordered_law_is_pyros_ordered_logistic():
    predictor, cuts = as_tensor(RNG.normal(0, 2, 500)), as_tensor([-2, -0.1, 0, 1.5, 4])
    pyros = coupling_of(dist.OrderedLogistic(predictor, cuts))
    noise, other = as_tensor(RNG.normal(size=(2, 500, 1)))
    value = pyros.forward(noise)

    def ours(predictor, noise, value, other):
        law = OrderedLogistic(predictor, cuts)
        return law.forward(noise), law.log_prob(value), law.steps(), law.inverse(value, other)

    drawn, log_prob, steps, inverse = torch.vmap(ours)(predictor, noise, value, other)
    assert torch.equal(drawn, value)
    assert torch.allclose(log_prob, pyros.fn.log_prob(value))
    assert torch.allclose(steps, pyros.steps())
    assert torch.allclose(inverse, pyros.inverse(value, other))


def test_the_ordered_law_keeps_its_precision_far_out():
    law = OrderedLogistic(as_tensor(-100.0), as_tensor([0, 1]))
    found = torch.vmap(law.log_prob)(torch.arange(3))
    assert found.tolist() == pytest.approx([0, -100 + np.log(1 - np.exp(-1)), -101])


def test_shaped_noise_has_its_inverse_and_its_slope():
    shape = SinhArcsinh(as_tensor(0.7), as_tensor(1.4))
    x = as_tensor(RNG.normal(0, 2, 50)).requires_grad_()
    y = shape(x)
    assert torch.allclose(shape.inv(y), x)
    assert torch.allclose(
        shape.log_abs_det_jacobian(x, y).exp(), torch.autograd.grad(y.sum(), x)[0]
    )


@pytest.mark.parametrize("mean", [3.0, -20.0, 30.0])
def test_point_masses_beside_a_normal_are_scipys_truncated_one(mean):
    points, masses = np.array([0.0, 2.0, 5.0]), np.array([0.1, 0.3, 0.2])
    rest = stats.truncnorm(-mean / 2, (5 - mean) / 2, mean, 2)
    inner = dist.TransformedDistribution(
        dist.Normal(as_tensor(0), 1.0), dist.transforms.AffineTransform(mean, as_tensor(2))
    )
    law = Hurdle(as_tensor(np.log(masses / 0.4)), as_tensor(points), inner, as_tensor([0, 5]))
    ranks = (np.arange(1000) + 0.5) / 1000
    noise = as_tensor(stats.norm.ppf(ranks))[:, None]
    values = torch.vmap(law.forward)(noise)
    x = values.numpy()
    between = ~np.isin(x, points)
    assert (x[:, None] == points).mean(0) == pytest.approx(masses, abs=1e-9)
    assert (0.4 * rest.cdf(x) + (x[:, None] > points) @ masses)[between] == pytest.approx(
        ranks[between]
    )
    density = np.where(between, 0.4 * rest.pdf(x), (x[:, None] == points) @ masses)
    assert torch.vmap(law.log_prob)(values).exp().numpy() == pytest.approx(density)
    assert law.log_prob(as_tensor(5.1)) == -np.inf
    again = torch.vmap(law.forward)(torch.vmap(law.inverse)(values, -noise))
    assert again.numpy() == pytest.approx(x)


def test_curves_are_orthonormal_and_span_the_natural_splines():
    x = RNG.gamma(3, 10, 1000)
    variable = EncodedVariable("x", "continuous").calibrated(x, np.ones(1000))
    terms = [RegressionTerm([variable]), RegressionTerm([variable], curve=True)]
    basis = np.column_stack(
        [np.ones(1000), torch.vmap(partial(design, terms))({"x": as_tensor(x)})]
    )
    assert basis.T @ basis / 1000 == pytest.approx(np.eye(5), abs=1e-9)
    knots = variable.centre + variable.scale * np.array(variable.knots)
    inside = (knots[0] <= x) & (x <= knots[-1])
    target = CubicSpline(knots, [1, -2, 0, 3, 1], bc_type="natural")(x[inside])
    assert basis[inside] @ np.linalg.lstsq(basis[inside], target)[0] == pytest.approx(
        target, abs=1e-8
    )

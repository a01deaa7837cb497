"""The five losses against NumPy versions of the paper's formulas."""

import numpy as np
import pytest
import torch

import causalexempt as ce
from causalexempt.training import (
    CMIPenalty,
    EqualizedOddsPenalty,
    ExtendedCMIPenalty,
    MIPenalty,
    UniquePenalty,
)

CUTS = [-0.5, 0.4]


def people(n=300, groups=2, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(groups, size=n)
    x, other = rng.normal(size=n) + 0.3 * z, rng.normal(size=n)
    scores = 1 / (1 + np.exp(-(x + other + 1.5 * (z == 1) + rng.normal(size=n))))
    return scores, z, x, other, (x + other > 0).astype(int)


def gaussian(a, b):
    return -np.log(1 - np.corrcoef(a, b)[0, 1] ** 2) / 2


def regressed(target, columns):
    design = np.column_stack([np.ones(len(target)), columns])
    return design @ np.linalg.lstsq(design, target)[0]


def within(strata, measure, *columns):
    return sum(
        (strata == s).mean() * measure(*(column[strata == s] for column in columns))
        for s in np.unique(strata)
    )


LOSSES = {
    "mi": lambda s, z, x, other, y: MIPenalty()(s, z),
    "unique": lambda s, z, x, other, y: UniquePenalty()(s, z, x),
    "cmi": lambda s, z, x, other, y: CMIPenalty(CUTS)(s, z, x),
    "extended": lambda s, z, x, other, y: ExtendedCMIPenalty(CUTS)(s, z, x, other),
    "eo": lambda s, z, x, other, y: EqualizedOddsPenalty()(s, z, y),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_papers_formula_and_its_gradient(name):
    s, z, x, other, y = columns = people()
    bins = np.digitize(x, CUTS)
    expected = {
        "mi": gaussian(s, z),
        "unique": gaussian(s, z) - min(gaussian(s, z), gaussian(x, z)),
        "cmi": within(bins, gaussian, s, z),
        "extended": within(3 * bins + np.digitize(other, CUTS), gaussian, s, z),
        "eo": within(y, gaussian, s, z),
    }[name]
    assert expected > 0.02
    assert float(LOSSES[name](*map(torch.tensor, columns))) == pytest.approx(expected, rel=1e-6)
    single = [torch.tensor(column).float() for column in columns]
    assert float(LOSSES[name](single[0][:, None], *single[1:])) == pytest.approx(expected, rel=1e-4)
    scores, *rest = map(torch.tensor, people(80, groups=3))
    assert LOSSES[name](scores, *rest) > 0
    assert torch.autograd.gradcheck(lambda s: LOSSES[name](s, *rest), scores.requires_grad_())


def test_many_groups_and_several_features_are_regressions():
    s, z, x, other, _ = people(groups=4)
    both = np.column_stack([x, other, 2 * x])

    def by_groups(s, z):
        return gaussian(s, regressed(s, np.eye(4)[z]))

    contrast = regressed(s, np.eye(4)[z])
    scores, codes, features = map(torch.tensor, (s, z, both))
    assert float(MIPenalty()(scores, codes)) == pytest.approx(by_groups(s, z), rel=1e-6)
    crossed = torch.stack([codes // 2, 7 * (codes % 2)], 1)
    assert float(MIPenalty()(scores, crossed)) == pytest.approx(by_groups(s, z), rel=1e-6)
    unique = by_groups(s, z) - gaussian(contrast, regressed(contrast, both))
    assert float(UniquePenalty()(scores, codes, features)) == pytest.approx(unique, rel=1e-6)
    halves = 2 * (x > np.median(x)) + (other > np.median(other))
    found = CMIPenalty(2)(scores, codes, features)
    assert float(found) == pytest.approx(within(halves, by_groups, s, z), rel=1e-6)


def test_what_a_feature_reveals_of_one_group_does_not_excuse_another():
    z = torch.arange(300) % 3
    noise = torch.randn(2, 300, generator=torch.Generator().manual_seed(0))
    x = 3.0 * (z == 0) + noise[0]
    assert UniquePenalty()(1.0 * (z == 1) - 1.0 * (z == 2) + noise[1], z, x) > 0.15
    assert UniquePenalty()(x + noise[1], z, x) == 0


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("case", ["constant", "one group", "empty bins", "one person", "separated"])
def test_gradients_stay_finite(name, case):
    s, z, x, other, y = (column[: 1 if case == "one person" else 40] for column in people())
    s = {"constant": 0 * s + 0.3, "separated": 1.0 * z}.get(case, s)
    z, x = z * (case != "one group"), x * (case != "empty bins")
    scores = torch.tensor(s, dtype=torch.float32, requires_grad=True)
    loss = LOSSES[name](scores, *map(torch.tensor, (z, x, other, y)))
    loss.backward()
    assert loss.isfinite()
    assert scores.grad.isfinite().all()
    if case in ("constant", "one group", "one person"):
        assert loss < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: MIPenalty()(s, torch.zeros(3)), "groups must be a tensor with a row for each"),
        (lambda s: MIPenalty()(s.expand(4, 2, 4), s), r"not the shape \(4, 2, 4\)"),
        (lambda s: UniquePenalty()(s, s, s / 0), "critical holds NaN"),
        (lambda s: CMIPenalty(1), "bins must be a whole number from 2"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        call(torch.ones(4))


@pytest.mark.parametrize("name", LOSSES)
def test_two_classes_give_the_same_from_one_column_or_both(name):
    scores, *rest = map(torch.tensor, people())
    both = torch.stack([1 - scores, scores], 1)
    assert float(LOSSES[name](both, *rest)) == pytest.approx(float(LOSSES[name](scores, *rest)))

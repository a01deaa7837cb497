"""Bounds over every SCM: published values, random SCMs inside them, and SCMs that reach them."""

import itertools
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import causalexempt as ce

ROLES = {"protected": "z", "output": "y", "critical": "x", "counts": "n", "strata": "exact"}
MEASURES = ["flip_rate", "total", "non_exempt"]


def measured(shares, latents, x, y):
    """The measures of an SCM whose ``x`` and ``y`` have an axis for z and for each latent."""
    weights = np.array(shares)
    for chances in latents:
        weights = np.multiply.outer(weights, chances)
    joint = np.zeros((*x.shape, x.max() + 1, y.max() + 1))
    joint[(*np.indices(x.shape), x, y)] = weights
    axes = range(1, x.ndim)
    found = ce.non_exempt_bias(
        joint, protected=0, latents=list(axes), critical=x.ndim, output=x.ndim + 1
    )
    total = ce.mutual_information(joint.sum(-2).reshape(len(x), -1))
    cells = pd.DataFrame({"z": np.indices(x.shape)[0].ravel(), "x": x.ravel(), "y": y.ravel()})
    table = cells.assign(n=(weights.ravel() * 10**12).round().astype(int))
    return [(weights.sum(0) * (y != y[0]).any(0)).sum(), total, found.value], table[table.n > 0]


def random_model(seed):
    rng = np.random.default_rng(seed)
    groups, sizes = rng.integers(2, 5), rng.integers(2, 4, rng.integers(1, 3))
    x, y = (rng.integers(rng.integers(2, 4), size=(groups, *sizes)) for _ in range(2))
    return measured(rng.dirichlet([3] * groups), [rng.dirichlet([1] * n) for n in sizes], x, y)


def test_the_published_values(public):
    berkeley = ce.audit_data(
        public / "UCBAdmissions.csv",
        protected="Gender",
        output="Admit",
        critical="Dept",
        counts="Freq",
        favourable="Admitted",
    )
    roles = {"protected": "sex", "output": "income", "critical": "education-num"}
    adult = ce.audit_data(ce.datasets.load_adult(public), **roles)
    expected = [
        [[0.141645, 0.748730], [0.137969, 0.729294], [0, 0.534754]],
        [[0.196276, 0.415197], [0.179737, 0.380211], [0.030324, 0.373359]],
    ]
    for found, ends in zip((berkeley, adult), expected, strict=True):
        frame = found.bounds.loc[MEASURES]
        assert frame[["lower", "upper"]].to_numpy() == pytest.approx(np.array(ends), abs=1e-6)
        assert ((frame.lower_95 <= frame.lower) & (frame.upper < frame.upper_95)).all()
    assert "anything from 20% to 42%" in adult.to_html()


@pytest.mark.parametrize("seed", range(25))
def test_a_random_model_lies_within_its_own_tables_bounds(seed):
    values, table = random_model(seed)
    bounds = ce.audit_data(table, **ROLES).bounds.loc[MEASURES]
    assert (bounds.lower - 2e-6 <= values).all()
    assert (values <= bounds.upper + 2e-6).all()


@pytest.mark.parametrize(
    "counts", [[[3, 1], [1, 3]], [[2, 1, 1], [1, 0, 3]], [[3, 1], [2, 2], [1, 3]]]
)
def test_some_model_reaches_each_sharp_end(counts):
    # There are four kinds of people, and each group has them in any order.
    decisions = [np.repeat(range(len(sizes)), sizes) for sizes in counts]
    x, shares = np.array([[0, 0, 1, 1], [0, 1, 1, 1], [1, 0, 0, 0]])[: len(counts)], [0.5, 0.3, 0.2]
    shares, found = np.array(shares[: len(counts)]) / sum(shares[: len(counts)]), []
    orders = [
        [0, 1, 2, 3],
        [3, 2, 1, 0],
        [1, 2, 3, 0],
        [2, 3, 0, 1],
        [3, 0, 1, 2],
        [0, 2, 1, 3],
        [0, 3, 2, 1],
        [1, 0, 2, 3],
    ]
    for chosen in itertools.product(orders[:1], *[orders] * (len(counts) - 1)):
        reordered = [np.take_along_axis(np.array(v), np.array(chosen), 1) for v in (x, decisions)]
        values, table = measured(shares, [np.full(4, 0.25)], *reordered)
        found.append(values)
    bounds = ce.audit_data(table, **ROLES).bounds.loc[MEASURES]
    assert bounds.lower_sharp.tolist() == [True, True, False]
    assert bounds.upper_sharp.tolist() == [True, True, len(counts) == 2]
    for end, reached in (("lower", np.min(found, 0)), ("upper", np.max(found, 0))):
        sharp = bounds[f"{end}_sharp"].to_numpy()
        assert reached[sharp] == pytest.approx(bounds[end].to_numpy()[sharp], abs=2e-6)


def test_both_models_of_theorem_3_lie_inside():
    table = pd.DataFrame({"z": [0, 0, 1, 1], "x": [0, 1, 0, 1], "y": [0, 1, 1, 0], "n": 250})
    bounds = ce.audit_data(table, **ROLES).bounds
    for name in ("fair", "biased"):
        found = ce.audit(import_module(f"causalexempt.models.theorem3_{name}").scm, critical="test")
        for measure in MEASURES:
            assert (
                bounds.lower[measure] - 1e-6
                <= getattr(found, measure)
                <= bounds.upper[measure] + 1e-6
            )


def test_too_many_types_are_refused_and_the_audit_goes_on():
    table = pd.DataFrame({"z": np.arange(26) // 2, "x": 0, "y": [0, 1] * 13, "n": 100})
    found = ce.audit_data(table, **ROLES)
    assert "No bounds are given" in found.to_html()
    with pytest.raises(ce.CausalExemptError, match="limit is 4,096"):
        _ = found.bounds


def test_strengths_are_partial_r_squared():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1500))
    z = 1 * (a + rng.normal(size=1500) > 0)
    table = pd.DataFrame({"a": a, "b": b, "z": z, "y": a + 2 * b + z + rng.normal(size=1500)})
    found = ce.audit_data(table, protected="z", output="y", critical=["a", "b"], learner="linear")
    frame = found.strengths.droplevel(0).loc[["a", "b"]]
    for column, target, given in (("outcome", "y", ["a", "b", "z"]), ("group", "z", ["a", "b"])):
        fit = sm.OLS(table[target], sm.add_constant(table[given])).fit()
        squares = fit.tvalues[["a", "b"]] ** 2
        assert frame[column].tolist() == pytest.approx(
            (squares / (squares + fit.df_resid)).tolist(), abs=0.005
        )
    both = sm.OLS(table.z, sm.add_constant(table[["a", "b"]])).fit().rsquared
    assert found.strengths.group[1 - found.reference, "(together)"] == pytest.approx(
        both, abs=0.005
    )
    assert "the critical features together have" in found.to_html()


def test_learned_strata_that_miss_the_rule_give_no_floor():
    rng = np.random.default_rng(0)
    y = 1 * (np.sin(300 * (x := rng.random(1000))) > 0)
    table = pd.DataFrame({"x": x, "y": y, "z": np.where(rng.random(1000) < 0.9, y, 1 - y)})
    bounds = ce.audit_data(table, protected="z", output="y", critical="x").bounds
    assert (bounds.lower["non_exempt"], bounds.upper_sharp["non_exempt"]) == (0, False)

"""The probabilities of causation, against brute force, closed forms and Tian and Pearl (2000)."""

import pyro
import pyro.distributions as dist
import pytest
from scipy.stats import norm

import causalexempt as ce
from tests.random_scms import compiled, random_scm

ARMS = {"outcome": "y", "do": {"z": 1}, "baseline": {"z": 0}}
NAMES = ["necessity", "sufficiency", "necessity_and_sufficiency"]


@pytest.mark.parametrize("seed", range(2, 7))
def test_random_models_match_brute_force(seed):
    tables = random_scm(seed)
    people = []
    for world, weight in tables.worlds():
        roots = {name: world[name] for name in tables.roots}
        before, after = (tables.world(**roots | {"z": z})["y"] == 1 for z in (0, 1))
        people.append((weight, world["z"], world["y"] == 1, before, after))

    def chance(event):
        return sum(weight for weight, *person in people if event(*person))

    expected = [
        chance(lambda z, y, y0, y1: z == 1 and y and not y0)
        / chance(lambda z, y, *_: z == 1 and y),
        chance(lambda z, y, y0, y1: z == 0 and not y and y1)
        / chance(lambda z, y, *_: z == 0 and not y),
        chance(lambda z, y, y0, y1: y1 and not y0),
    ]
    found = ce.causation(compiled(seed), **ARMS, favourable=1)
    assert [getattr(found, name) for name in NAMES] == pytest.approx(expected, abs=1e-12)
    assert (found.bounds.lower - 1e-12 <= expected).all()
    assert (found.bounds.upper + 1e-12 >= expected).all()


def confounded():
    w = pyro.sample("w", dist.Bernoulli(0.5))
    z = pyro.sample("z", dist.Bernoulli(0.2 + 0.6 * w))
    pyro.sample("y", dist.Bernoulli(0.1 + 0.5 * w + z * (0.6 - 0.8 * w)))


def test_the_bounds_are_tian_and_pearls():
    scm = ce.SCM(confounded)
    # The chance of y under each z, and of each (z, y) in fact.
    y1, y0 = 0.55, 0.35
    zy, z_, _y, __ = 0.23, 0.27, 0.10, 0.40
    y = zy + _y
    expected = [
        [max(0, (y - y0) / zy), min(1, (1 - y0 - __) / zy)],
        [max(0, (y1 - y) / __), min(1, (y1 - zy) / __)],
        [max(0, y1 - y0, y - y0, y1 - y), min(y1, 1 - y0, zy + __, y1 - y0 + z_ + _y)],
    ]
    found = ce.causation(scm, **ARMS)
    for name, ends in zip(NAMES, expected, strict=True):
        assert list(found.bounds.loc[name, ["lower", "upper"]]) == pytest.approx(ends)
    assert found.necessity == pytest.approx(0.06 / 0.23)
    assert found.to_dict()["necessity"] == found.necessity
    assert "bounds for any coupling" in found.to_html()
    # Those who lack y have no necessity, and who they are rests on the coupling.
    lacking = ce.causation(scm, **ARMS, given={"y": 0})
    assert lacking.necessity is None
    assert list(lacking.bounds.loc["sufficiency", ["lower", "upper"]]) == [0, 1]
    # An effect is of do less the baseline, so undoing the cause has the other sign.
    undone = ce.effect(scm, outcome="y", do={"z": 0}, given={"z": 1, "y": 1})
    assert undone.value == pytest.approx(-found.necessity)


def scored():
    lift = pyro.sample("lift", dist.Normal(0.0, 1.0))
    z = pyro.sample("z", dist.Bernoulli(0.5))
    pyro.sample("y", dist.Normal(lift * z, 1.0))


def test_a_posterior_of_a_continuous_model():
    scm = ce.SCM(scored, parameters="lift", output="y", threshold=0)
    posterior = ce.Posterior.from_draws(scm, {"lift": [0.5, 1.5] * 20})
    found = ce.causation(posterior, **ARMS | {"outcome": "decision"}, num_draws=40)
    ends = [1 - 0.5 / norm.cdf(lift) for lift in (0.5, 1.5)]
    assert found.necessity == pytest.approx(sum(ends) / 2, abs=0.01)
    # The interval also allows for the error of a mean over so few draws.
    low, high = found.interval("necessity")
    assert ends[0] - 0.03 < low < ends[0] < ends[1] < high < ends[1] + 0.03
    unlifted = ce.effect(posterior.do({"lift": 0.0}), **ARMS, num_draws=20)
    assert unlifted.interval() == (0, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": {"u0": 0}}, "the same sites"),
        ({"do": {"z": lambda z: z}}, "the same sites"),
        ({"outcome": "x0"}, "not a yes or a no"),
        ({"favourable": "high"}, "Nobody has that outcome"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.causation(compiled(1), **ARMS | options)

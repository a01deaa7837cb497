import itertools

import pyro
import pyro.distributions as dist
import pytest
from causalexempt.models import canonical6, scenario1

import causalexempt as ce
from causalexempt.audits.exact import enumeration
from causalexempt.audits.sampling import estimators
from causalexempt.scm.roles.twins import make_twins
from tests.random_scms import random_scm


def test_each_candidate_set_gets_its_own_measure():
    result = ce.compare_exemptions(canonical6.scm, [[], "coding", ["coding", "aptitude"]])
    assert result.values == pytest.approx({"none": 1, "coding": 0.5, "coding, aptitude": 0})
    assert result.to_frame().loc["coding"].tolist() == pytest.approx([0.5] * 3)
    assert "coding, aptitude" in repr(result)


def test_shares_are_the_mean_fall_over_every_order():
    truth = random_scm(3, latents=2)
    names = list(truth.features)
    value = {
        frozenset(subset): min(truth.splits(list(subset)).values())
        for size in range(4)
        for subset in itertools.combinations(names, size)
    }
    expected = dict.fromkeys(names, 0.0)
    for order in itertools.permutations(names):
        for at, name in enumerate(order):
            expected[name] += (value[frozenset(order[:at])] - value[frozenset(order[: at + 1])]) / 6
    result = ce.feature_shares(truth.scm())
    assert result.values == pytest.approx(expected, abs=2e-6)
    assert sum(result.values.values()) == pytest.approx(result.non_exempt) != 0


def test_sampled_shares_of_named_groups():
    groups = {"browsing": "x2", "place": ["x3"]}
    result = ce.feature_shares(scenario1.scm, critical="x1", features=groups, tol=0.01)
    assert result.interval("browsing")[0] <= 0.23372 <= result.interval("browsing")[1]
    assert (result.interval("place")[0], result.remaining) == (0, 0)


def test_too_many_features_are_refused_before_any_audit():
    with pytest.raises(ce.CausalExemptError, match="limit is 8"):
        ce.feature_shares(canonical6.scm, features=dict.fromkeys("abcdefghi", "coding"))


@pytest.mark.parametrize("noise", [dist.Bernoulli(0.5), dist.Normal(0.0, 1.0)])
def test_subsets_share_one_simulation_of_the_population(noise, monkeypatch):
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.deterministic("y", z + sum(pyro.sample(name, noise) for name in "abc"))

    calls = []
    for module in (enumeration, estimators):
        monkeypatch.setattr(module, "make_twins", lambda *a: calls.append(1) or make_twins(*a))
    scm = ce.SCM(program, protected="z", output="y", threshold=1)
    total, alone = ce.audit(scm, critical=(), tol=0.02).total, len(calls)
    shares = ce.feature_shares(scm, features=["a", "b", "c"], tol=0.02)
    assert len(calls) == 2 * alone
    assert shares.non_exempt == pytest.approx(total, abs=0.01)


def test_an_option_for_the_gaps_is_refused():
    from causalexempt.models.canonical2 import scm

    with pytest.raises(TypeError, match="reference"):
        ce.compare_exemptions(scm, ["coding"], reference=0)

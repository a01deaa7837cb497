"""What a causal model's verdict finds, and the unit that it is in."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest

import causalexempt as ce


def coin(name, chance=0.5):
    return pyro.sample(name, dist.Bernoulli(chance))


def fitted_audit(outcome, people, seed, values=2):
    """``outcome`` takes the group, the critical feature and a uniform noise."""
    rng = np.random.default_rng(seed)
    z, u = rng.integers(2, size=people), rng.integers(values, size=people)
    table = pd.DataFrame({"z": z, "u": u, "y": 1 * outcome(z, u, rng.random(people))})
    posterior = ce.fit_graph([("z", "y"), ("u", "y")], table, protected="z", output="y")
    return ce.audit(posterior, critical="u", favourable=1, num_draws=12, seed=seed)


def test_masked_bias_of_a_fit_is_a_finding():
    result = fitted_audit(lambda z, u, noise: z ^ u ^ (noise < 0.02), 5000, 0)
    # Twins keep their rank, so all but the 2% at each end would differ: 1 bit for 96% of people.
    assert result.non_exempt == pytest.approx(0.96, abs=0.02)
    assert result.verdict.startswith("Non-exempt bias found, in differences that cancel")
    assert "more than noise would give" in result.verdict


def test_a_small_masked_bias_of_a_fit_is_found_too():
    result = fitted_audit(lambda z, u, noise: noise < 0.4 + 0.2 * (z ^ u), 4000, 0)
    assert result.verdict.startswith("Non-exempt bias found")


@pytest.mark.parametrize("values", [2, 8])
def test_the_noise_of_a_fit_is_no_masked_bias(values):
    for seed in range(3):
        result = fitted_audit(lambda z, u, noise: noise < 0.2 + 0.6 * u / values, 600, seed, values)
        assert result.non_exempt > 0
        assert not result.verdict.startswith("Non-exempt")
        assert "cancel" not in result.verdict


def payout():
    def program():
        chance = 0.02 + 0.02 * coin("z")
        lucky = pyro.sample("lucky", dist.Bernoulli(chance).expand([3]).to_event(1))
        pyro.deterministic("bonus", 50_000 * lucky.prod(-1))

    return ce.SCM(program, protected="z", output="bonus")


def test_a_rare_payout_is_in_money_everywhere():
    scm, roles = payout(), {"critical": (), "reference": 0}
    result = ce.audit(scm, **roles)
    assert result.gaps.loc[1, "unexplained"] == pytest.approx(50_000 * (0.04**3 - 0.02**3))
    assert "a mean bonus that is 2.8" in result.verdict
    assert "points" not in repr(ce.proxies(scm, **roles))
    assert "points" not in repr(ce.sensitivity(scm, stability=[1], **roles))
    assert ce.affected(scm, {"z": [1]}, **roles).attrs["outcome"] == "mean of bonus"


@pytest.mark.parametrize("favourable", [50_000, "50000"])
def test_a_rare_value_can_be_the_favourable_one(favourable):
    result = ce.audit(payout(), critical=(), reference=0, favourable=favourable)
    assert result.gaps.loc[1, "unexplained"] == pytest.approx(0.04**3 - 0.02**3)
    assert "bonus = 50000" in result.verdict


def test_a_value_that_nobody_gets_cannot():
    with pytest.raises(ce.CausalExemptError, match="no decision '5000'"):
        ce.audit(payout(), critical=(), favourable=5000)


def test_a_number_that_is_always_0_or_1_is_a_share():
    def program():
        pyro.deterministic("hired", 1.0 * (pyro.sample("x", dist.Normal(coin("z"), 1.0)) > 0))

    result = ce.audit(ce.SCM(program, protected="z", output="hired"), critical=(), tol=0.05)
    assert "likely to get hired = 1" in result.verdict


def test_a_column_has_one_unit_in_every_audit():
    def program():
        pyro.deterministic("bonus", 500 * coin("w", 0.3 + 0.2 * coin("z")))

    scm, roles = ce.SCM(program, protected="z", output="bonus"), {"critical": (), "reference": 0}
    table = scm.sample(20_000)
    fit = ce.fit_graph([("z", "bonus")], table[["z", "bonus"]], protected="z", output="bonus")
    audits = [
        ce.audit(scm, **roles),
        ce.audit(fit, num_draws=8, **roles),
        ce.audit_data(table, protected="z", output="bonus", **roles),
        ce.audit_model(lambda x: 500 * x["w"], table[["z", "w"]], protected="z", tol=0.5, **roles),
    ]
    for result in audits:
        assert result.gaps.loc[1, "unexplained"] == pytest.approx(500 * 0.2, abs=12)
        assert "mean" in result.verdict

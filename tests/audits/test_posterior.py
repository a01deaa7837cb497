"""Audits of a posterior, against each draw's value from the oracles."""

import json

import numpy as np
import pyro
import pyro.distributions as dist
import pytest

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from tests import fitted_models as models
from tests.fitted_models import posterior_of
from tests.quadrature import h

PARTS = ("visible_exempt", "visible_non_exempt", "masked_exempt", "masked_non_exempt")


def each(draws):
    return [dict(zip(draws, row, strict=True)) for row in zip(*draws.values(), strict=True)]


def flat(result, name="non_exempt"):
    return result.draws[name].values.ravel()


@pytest.fixture(scope="module")
def discrete():
    rng = np.random.default_rng(0)
    draws = {
        "share": rng.beta(40, 60, 40),
        "skilled": rng.beta(55, 45, 40),
        "referred": rng.beta([15, 30], [35, 20], (40, 2)),
    }
    return posterior_of(models.discrete(), **draws), each(draws)


@pytest.fixture(scope="module")
def exact(discrete):
    return ce.audit(discrete[0], critical="x1")


def additive_draws(count, b, spread):
    rng = np.random.default_rng(1)
    centres = {"share": 0.4, "a": 1.0, "b": b, "s1": 1.0, "s2": 0.7}
    scales = {"share": 0.03, "b": spread}
    return {name: rng.normal(mean, scales.get(name, 0.05), count) for name, mean in centres.items()}


def test_each_draw_of_a_discrete_model_is_exact(discrete, exact):
    truth = np.array([models.discrete_truth(**draw) for draw in discrete[1]])
    assert flat(exact) == pytest.approx(truth, abs=2e-6)
    assert dict(exact.draws.sizes) == {"chain": 2, "draw": 20}
    assert (exact.method, exact.converged, isinstance(exact, ce.Audit)) == ("exact", True, True)
    assert exact.non_exempt == pytest.approx(truth.mean(), abs=1e-6)
    assert exact.posterior_sd["non_exempt"] == pytest.approx(truth.std(), abs=1e-6)
    assert exact.simulation_error["non_exempt"] <= 1e-6
    # The 4th of 40 draws has 4/41 of the posterior below it.
    ends = np.sort(truth)[[3, -4]]
    assert exact.interval("non_exempt", 33 / 41) == pytest.approx(ends, abs=2e-6)
    assert exact.probability_above(np.sort(truth)[29:31].mean()) == 0.25
    assert exact.probability_above(1.0, "total") == 0


def test_the_result_as_data_and_as_text(exact):
    data = json.loads(json.dumps(exact.to_dict(), allow_nan=False))
    assert np.mean(data["draws"]["total"]) == pytest.approx(data["total"])
    assert data["intervals"]["exempt"] == list(exact.to_frame().loc["exempt", ["lower", "upper"]])
    text = repr(exact)
    assert "[{:.4f}, {:.4f}]".format(*exact.interval("non_exempt")) in text
    assert "simulation error" in text
    assert "proven" not in text


def test_a_poor_fit_shows_in_every_result():
    problem = "R-hat is 1.4 for 'share'."
    draws = {"share": [0.3, 0.5] * 4, "skilled": [0.5] * 8, "referred": [[0.3, 0.6]] * 8}
    posterior = posterior_of(models.discrete(), [problem], **draws)
    audit, shares = ce.audit(posterior, critical="x1"), ce.feature_shares(posterior, critical="x1")
    assert not audit.converged
    assert not shares.converged
    for result in (audit, shares, ce.cci(posterior), ce.total_bias(posterior)):
        assert problem in result.notes
        assert repr(result).count(problem) == 1


@pytest.mark.parametrize(("b", "spread", "switches"), [(0.8, 0.1, False), (-0.35, 0.1, True)])
def test_sampled_draws_are_within_their_simulation_error(b, spread, switches):
    draws = additive_draws(20, b, spread)
    result = audit_bits(posterior_of(models.additive(), **draws), critical="x1")
    splits = np.array([models.additive_splits(**draw) for draw in each(draws)])
    total = [models.additive_flips(**draw) * h(draw["share"]) for draw in each(draws)]
    assert (len(set(splits.argmin(axis=1))) == 2) == switches
    assert any("differs between draws" in note for note in result.notes) == switches
    for name, truth in (("non_exempt", splits.min(axis=1)), ("total", total)):
        error = np.sqrt(np.mean((flat(result, name) - truth) ** 2))
        assert error < result.simulation_error[name] < np.std(truth) / 2
        # The interval allows for that error, beside the spread of the draws.
        ends = np.array([flat(result, name).min(), flat(result, name).max()])
        reach = np.abs(np.subtract(result.interval(name), getattr(result, name)))
        spread = np.abs(ends - getattr(result, name))
        assert (reach >= np.hypot(spread, result.simulation_error[name])).all()
    assert all((flat(result, name) >= 0).all() for name in PARTS)
    assert sum(flat(result, name) for name in PARTS) == pytest.approx(flat(result, "total"))


def test_sampling_a_discrete_posterior_agrees_in_every_split(discrete):
    posterior, draws = discrete
    options = {"critical": "x1", "num_draws": 8, "splits": "all"}
    listed = audit_bits(posterior, **options)
    sampled = audit_bits(posterior, method="sampled", tol=0.01, **options)
    chosen = [draws[20 * chain + draw] for chain in (0, 1) for draw in listed.draws.draw.values]
    truth = np.mean([list(models.discrete_table(**d).splits(["x1"]).values()) for d in chosen], 0)
    assert [row.value for row in listed.splits] == pytest.approx(truth, abs=2e-6)
    assert [row.value for row in sampled.splits] == pytest.approx(truth, abs=0.01)
    assert flat(sampled) == pytest.approx(flat(listed), abs=0.01)


def test_exempting_every_feature_gives_zero_in_every_draw():
    posterior = posterior_of(models.additive(), **additive_draws(8, 0.8, 0.1))
    result = audit_bits(posterior, critical=["x1", "x2"], tol=0.02)
    assert result.interval("non_exempt") == (0, 0)
    assert result.probability_above(0) == 0
    assert result.probability_above(0, "exempt") == 1


def test_cci_and_total_bias(discrete, exact):
    draws = additive_draws(20, 0.8, 0.1)
    found = ce.cci(posterior_of(models.additive(), **draws))
    truth = 2 * draws["share"] * (1 - draws["share"]) * (draws["a"] + draws["b"])
    assert flat(found, "value") == pytest.approx(truth)
    assert found.probability_above(np.median(truth)) == 0.5

    posterior, tables = discrete[0], [models.discrete_table(**draw) for draw in discrete[1]]
    total = ce.total_bias(posterior)
    truth = [table.information(["z"], ["y", "u1", "u2"]) for table in tables]
    assert flat(total, "value") == pytest.approx(truth)
    assert total.interval() == pytest.approx(exact.interval("total"))
    truth = [
        2 * d["share"] * (1 - d["share"]) * (1 + d["referred"][1] - d["referred"][0])
        for d in discrete[1]
    ]
    assert flat(ce.cci(posterior), "value") == pytest.approx(truth)


def test_exemptions_have_credible_intervals(discrete, exact):
    compared = ce.compare_exemptions(discrete[0], [["x1"]])
    assert compared.interval("x1") == exact.interval("non_exempt")
    # With one general feature, its share is all of M*_NE in every draw.
    shares = ce.feature_shares(discrete[0], critical="x1")
    assert shares.interval("x2") == pytest.approx(exact.interval("non_exempt"))
    assert "credible" in repr(shares)


def test_bad_requests(discrete, exact):
    posterior, continuous = discrete[0], posterior_of(models.additive(), **additive_draws(8, 1, 0))
    for call, message in [
        (lambda: ce.audit(models.discrete(), critical="x1"), r"unfitted.*ce\.fit"),
        (lambda: ce.audit(posterior, critical="x1", num_draws=2), "num_draws must be"),
        (lambda: ce.audit(posterior.scm, critical="x1", num_draws=50), "is for a posterior"),
        (lambda: ce.audit(continuous, critical="x1", method="exact"), 'method="sampled"'),
        (lambda: ce.compare_measures(posterior, critical="x1"), r"posterior\.scm"),
        (lambda: exact.probability_above("0.1"), "tolerance must be a number"),
        (lambda: exact.probability_above(0.1, "nonexempt"), "Did you mean 'non_exempt'"),
    ]:
        with pytest.raises(ce.CausalExemptError, match=message):
            call()


def test_draws_with_unequal_numbers_of_worlds_are_listed_together():
    """Where the two chances are equal, the noise of y has two intervals and not three."""

    def program():
        chance = pyro.sample("chance", dist.Uniform(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(chance))
        pyro.sample("y", dist.Bernoulli(z * chance + (1 - z) * 0.5))

    scm = ce.SCM(program, protected="z", output="y", parameters="chance")
    chance = np.array([0.5, 0.2, 0.5, 0.9, 0.7, 0.5, 0.4, 0.5])
    result = ce.audit(posterior_of(scm, chance=chance), critical=(), reference=0)
    assert flat(result, "total") == pytest.approx(abs(chance - 0.5) * h(chance))
    assert flat(result, "cci") == pytest.approx(abs(chance - 0.5) * 2 * chance * (1 - chance))
    assert result.gaps.loc[1, "unexplained"] == pytest.approx(chance.mean() - 0.5)

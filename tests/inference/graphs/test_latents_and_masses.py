"""Unmeasured causes, columns with a mass at an end, and the comparison of graphs."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from causalexempt.models import law_school
from scipy import stats
from scipy.special import expit

import causalexempt as ce

with warnings.catch_warnings(action="ignore"):
    import arviz as az

RNG = np.random.default_rng(0)
Z, K = RNG.integers(2, size=1500), RNG.normal(size=1500)
TESTS = pd.DataFrame({"z": Z, "a": 2 * K + Z, "b": -K, "c": K - 0.5 * Z})
TESTS[["a", "b", "c"]] += RNG.normal(size=(1500, 3))
EDGES = [("z", "a"), ("z", "c"), ("k", "a"), ("k", "b"), ("k", "c")]


def test_a_latent_is_recovered_and_saved(tmp_path):
    posterior = ce.fit_graph(EDGES, TESTS, protected="z", output="c", threshold=0, latent="k")
    assert posterior.converged
    assert any("'k' is latent" in note and "raises 'a'" in note for note in posterior.notes)
    posterior.save(tmp_path / "fit.nc")
    loaded = ce.load(tmp_path / "fit.nc")
    for name, loading in {"a": 2, "b": -1, "c": 1}.items():
        found = ce.effect(loaded, outcome=name, do={"k": 1}, baseline={"k": 0}, num_draws=40)
        assert abs(found.value - loading) < 3 * found.posterior_sd["value"] < 0.2
    # The latent's posterior variance is 1 / (1 + 4 + 1 + 1).
    assert np.corrcoef(loaded.infer_latents(TESTS).k, K)[0, 1] ** 2 == pytest.approx(
        6 / 7, abs=0.02
    )

    theta = {name: own.to_numpy()[0, 0] for name, own in posterior.draws.items()}
    scm = posterior.scm.do(theta)
    people = scm.do({"z": int(Z[0])}).sample(200_000)[["a", "b", "c"]]
    expected = stats.multivariate_normal(people.mean(), people.cov()).logpdf(TESTS.iloc[0, 1:])
    first = {name: draws[:1, :8].to_numpy() for name, draws in posterior.draws.items()}
    record = replace(posterior._record, parameters=first, statistics={"lp": np.zeros((1, 8))})
    found = (
        ce.Posterior(record, posterior._model)
        .to_arviz()
        .log_likelihood["people"]
        .to_numpy()[0, 0, 0]
    )
    assert found == pytest.approx(expected + np.log(theta["z ~ shares"][Z[0]]), abs=0.02)


def test_loo_prefers_the_true_graph():
    table, true = TESTS.head(400)[["z", "a", "c"]], [("z", "a"), ("z", "c"), ("a", "c")]
    fits = {"true": true, "short": true[:2]}
    fits = {
        name: ce.fit_graph(own, table, mechanisms="linear").to_arviz() for name, own in fits.items()
    }
    with warnings.catch_warnings(action="ignore"):
        ranked, loo, short = az.compare(fits), az.loo(fits["true"]), az.loo(fits["short"])
    assert list(ranked.index) == ["true", "short"]
    # Leaving one out costs about one for each of 1 + 3 + 4 parameters.
    assert (loo.p if hasattr(loo, "elpd") else loo.p_loo) == pytest.approx(8, abs=2)
    gain = -200 * np.log(
        1
        - np.corrcoef(*(table[own] - table.groupby("z")[own].transform("mean") for own in "ac"))[
            0, 1
        ]
        ** 2
    )
    # ArviZ 1 rounds the differences in its comparison.
    own, other = (one.elpd if hasattr(one, "elpd") else one.elpd_loo for one in (loo, short))
    assert own - other == pytest.approx(gain - 1, abs=2)


def test_columns_with_a_mass_at_an_end(tmp_path):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"z": Z})
    table["gains"] = (rng.random(1500) < 0.2 + 0.3 * Z) * rng.lognormal(8 + Z, 0.7)
    table["used"] = np.where(rng.random(1500) < 0.3 - 0.2 * Z, 1, expit(rng.normal(-Z, 1.5)))
    table["y"] = rng.random(1500) < expit((table.gains > 5000) - table.used)
    table.loc[:9, "gains"] = np.nan
    edges = [("z", "gains"), ("z", "used"), ("gains", "y"), ("used", "y")]
    ce.fit_graph(edges, table, protected="z", output="y").save(tmp_path / "fit.nc", data=True)
    posterior = ce.load(tmp_path / "fit.nc")
    assert {"'gains' is zero-inflated", "'used' is a share"} <= {
        own.split(":")[0] for own in posterior.notes
    }
    people = posterior.scm.sample(20_000)
    for name in ("gains", "used"):
        for z in (0, 1):
            own = (frame[name][frame.z == z].dropna() for frame in (people, table))
            assert stats.ks_2samp(*own).statistic < 0.04
    twins = posterior.scm.counterfactual({"z": 0, "gains": 0.0, "used": 0.5, "y": 1}, do={"z": 1})
    assert twins._weight @ (twins.gains > 0) == pytest.approx(0.3 / 0.8, abs=0.05)
    assert posterior.check().verdict != "rejected"
    found = ce.audit(posterior.scm, critical=["gains", "used"], tol=0.04)
    assert found.interval("non_exempt")[0] == 0 < found.interval("total")[0]


def test_a_minimum_wage_and_a_usual_week_are_reproduced(tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"z": Z, "wage": np.maximum(rng.normal(10 + 2 * Z, 3), 9)})
    table["hours"] = np.where(rng.random(1500) < 0.3 + 0.2 * Z, 40, rng.normal(35 + 4 * Z, 8))
    fit = ce.fit_graph([("z", "wage"), ("z", "hours")], table, protected="z")
    assert fit.converged
    fit.save(tmp_path / "fit.nc")
    scm = ce.load(tmp_path / "fit.nc").scm
    people = scm.sample(20_000)
    assert people.wage.min() == 9
    for z, group in people.groupby("z"):
        for name, spike in {"wage": 9, "hours": 40}.items():
            counted = (table[name][table.z == z] == spike).mean()
            assert (group[name] == spike).mean() == pytest.approx(counted, abs=0.02)
            assert stats.ks_2samp(group[name], table[name][table.z == z]).statistic < 0.04
    # Twins keep their rank, so those lowest of all stay at the minimum.
    twins = scm.counterfactual({"z": 0, "wage": 9.0, "hours": 30.0}, do={"z": 1})
    lowest = (table.wage == 9).groupby(Z).mean()
    assert twins._weight @ (twins.wage == 9) == pytest.approx(lowest[1] / lowest[0], abs=0.03)


def test_law_school_agrees_with_the_bundled_program(public):
    table = pd.read_csv(public / "law_data.csv")[["race", "sex", *law_school.SCALES]]
    table = table.sample(4000, random_state=0)
    edges = [
        (cause, result) for cause in ("race", "sex", "knowledge") for result in law_school.SCALES
    ]
    graph = ce.fit_graph(edges, table, protected=["race", "sex"], latent="knowledge")
    program = ce.fit(law_school.scm, table)
    for outcome in law_school.SCALES:
        for site, arms in {"race": ("Black", "White"), "knowledge": (1, 0)}.items():
            asked = {"outcome": outcome, "do": {site: arms[0]}, "baseline": {site: arms[1]}}
            ours, theirs = (ce.effect(own, **asked, num_draws=100) for own in (graph, program))
            assert abs(ours.value - theirs.value) < theirs.posterior_sd["value"]

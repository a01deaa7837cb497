"""Looser assumptions, against published values and closed forms."""

import json

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from scipy.stats import norm

import causalexempt as ce
from tests.audits.effort import bits_of
from tests.audits.test_confounded import COIN

GRAPH = [("z", "x"), ("z", "y"), ("x", "y")]


def shifted():
    pyro.sample("x", dist.Normal(0.5 * pyro.sample("z", COIN), 1.0))


def test_the_published_flip_rates():
    scm = ce.SCM(shifted, protected="z", output="x", threshold=0)
    found = ce.sensitivity(scm, critical=(), stability=[1, 0.9, 0.5, 0], tol=0.002)
    frame = found.to_frame()
    assert frame.flip_rate.tolist() == pytest.approx([0.1915, 0.2147, 0.3548, 0.5], abs=0.003)
    assert frame.non_exempt.tolist() == pytest.approx(frame.flip_rate.tolist(), abs=1e-9)
    assert frame.unexplained.tolist() == pytest.approx([norm.cdf(0.5) - 0.5] * 4, abs=0.003)
    assert found.tipping_point is None
    assert "50% at a stability of 0" in found.to_html()


def test_noise_is_loosened_and_a_feature_that_does_not_descend_is_kept():
    def program():
        luck, age, z = (pyro.sample(name, COIN) for name in ("luck", "age", "z"))
        pyro.deterministic("y", age * pyro.deterministic("x", luck + 0 * z))

    scm = ce.SCM(program, protected="z", output="y")
    frame = ce.sensitivity(scm, critical="age", stability=[1, 0]).to_frame()
    assert frame.flip_rate.tolist() == pytest.approx([0, 0.25], abs=0.005)


def planted(correlation, people=4000):
    rng = np.random.default_rng(0)
    z, (u, other) = rng.integers(2, size=people), rng.normal(size=(2, people))
    e = correlation * u + (1 - correlation**2) ** 0.5 * other
    return pd.DataFrame({"z": z, "x": (x := 1.5 * z + 2 * u), "y": 0.7 * x + 0.3 * z + e})


@pytest.fixture(scope="module")
def linear():
    return ce.fit_graph(GRAPH, planted(0.5), protected="z", output="y", mechanisms="linear")


@pytest.fixture
def gaps_only(monkeypatch):
    """The bits take most of the time. Those of a small model stand in for them."""
    bits = bits_of(ce.SCM(shifted, protected="z", output="x", threshold=0), (), tol=0.3)
    monkeypatch.setattr("causalexempt.audits.sensitivity.measure_bits", lambda _: bits)


@pytest.mark.usefixtures("gaps_only")
def test_the_curve_and_its_tipping_point_match_the_closed_form(linear):
    table, ties = planted(0.5), np.array([-0.3, 0.5])
    first, second = (np.c_[np.ones(len(table)), table[causes]] for causes in (["z"], ["z", "x"]))
    ((_, a), u, *_), ((_, c, _), e, *_) = (
        np.linalg.lstsq(first, table.x),
        np.linalg.lstsq(second, table.y),
    )
    slope = a * np.sqrt(e[0] / u[0])
    found = ce.sensitivity(
        linear,
        critical="x",
        hidden=("y", "x"),
        correlations=ties,
        reference=0,
        num_draws=24,
    )
    frame = found.to_frame()
    assert frame.unexplained.tolist() == pytest.approx(
        c + slope * ties / np.sqrt(1 - ties**2), abs=0.02
    )
    assert found.tipping_point == pytest.approx(-c / np.hypot(c, slope), abs=0.005)
    assert frame.unexplained_lower[1] < 0.3 < frame.unexplained_upper[1]
    assert json.loads(json.dumps(found.to_dict()))["hidden"] == ["x", "y"]
    assert len(found.plot().axes) == 1


@pytest.fixture
def no_tipping_point(monkeypatch):
    """The search for it takes several more fits."""
    monkeypatch.setattr("causalexempt.audits.sensitivity.nearest_root", lambda *_: None)


@pytest.mark.usefixtures("no_tipping_point", "gaps_only")
def test_a_program_with_a_plate():
    def program():
        b, c = (pyro.sample(name, dist.Normal(0.0, 3.0)) for name in "bc")
        scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
        with pyro.plate("people", 50):
            z = pyro.sample("z", COIN)
            x = pyro.sample("x", dist.Normal(1.5 * z, 2.0))
            pyro.sample("y", dist.Normal(b * x + c * z, scale))

    posterior = ce.fit(ce.SCM(program, protected="z", output="y", plate="people"), planted(0.5))
    options = {"stability": [0.5], "hidden": ("x", "y"), "correlations": [0.5], "num_draws": 8}
    frame = ce.sensitivity(posterior, critical="x", reference=0, **options).to_frame()
    # Leaving the cause out takes a * rho * sd(e) / sd(u) from the direct effect.
    assert frame.unexplained.tolist() == pytest.approx([0.3 - 1.5 * 0.5 / 2, 0.3], abs=0.07)


@pytest.mark.usefixtures("no_tipping_point")
def test_a_planted_cause_of_two_discrete_columns():
    rng = np.random.default_rng(1)
    z, (u, other) = rng.integers(2, size=200_000), rng.normal(size=(2, 200_000))
    e, x = 0.6 * u + 0.8 * other, 1 * (u + z > 0.5)
    rows = pd.DataFrame({"z": z, "x": x, "y": 1 * (e + 0.5 * x + 0.3 * z > 0.4)})
    truth = (rows.y - (e + 0.5 * x > 0.4))[z == 1].mean()
    table = rows.value_counts().rename("n").reset_index()
    posterior = ce.fit_graph(GRAPH, table, protected="z", output="y", counts="n")
    roles = {"critical": "x", "reference": 0, "num_draws": 8}
    found = ce.sensitivity(posterior, hidden=("x", "y"), correlations=[0.6], tol=0.3, **roles)
    assert found.to_frame().unexplained[0] == pytest.approx(truth, abs=0.01)
    audited = ce.audit(posterior, tol=0.1, **roles)
    assert abs(audited.gaps.unexplained[1] - truth) > 0.05
    seen = ce.audit_data(table, protected="z", output="y", critical="x", counts="n").bounds
    ends = ["lower", "upper"]
    assert audited.bounds[ends].to_numpy() == pytest.approx(seen[ends].to_numpy(), abs=0.004)
    assert audited.bounds.value["total"] == audited.total


def test_a_confounded_model_has_no_bounds():
    cells = np.indices((2, 2, 2)).reshape(3, -1).T
    table = pd.DataFrame(cells, columns=[*"wzy"]).assign(n=range(20, 100, 10))
    graph = [("w", "z"), ("w", "y"), ("z", "y")]
    posterior = ce.fit_graph(graph, table, protected="z", output="y", counts="n")
    found = ce.audit(posterior, critical=(), num_draws=8)
    assert found.bounds is None
    assert "no bounds over all of them, as z has causes" in found.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give stability="),
        ({"stability": [1.2]}, "stability.*from 0 to 1"),
        ({"hidden": ("x", "y"), "correlations": [1]}, "below 1"),
        ({"hidden": ("x", "w"), "correlations": [0.2]}, "no site 'w'"),
        ({"hidden": ("z", "y"), "correlations": [0.2]}, "'z' is protected"),
        ({"hidden": "x", "correlations": [0.2]}, "two different"),
    ],
)
def test_bad_input(linear, options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.sensitivity(linear, critical="x", **options)


def test_the_command(run):
    code, printed, _ = run("sensitivity", "canonical1", "--stability", "1,0", "--json")
    assert code == 0
    assert [point["flip_rate"] for point in json.loads(printed)["points"]] == pytest.approx(
        [1, 0.75], abs=0.005
    )
    code, _, error = run(
        "sensitivity", "canonical3", "--hidden", "coding,hired", "--correlations", "0.2"
    )
    assert (code, "needs a posterior" in error) == (2, True)


def test_exact_audits_speak_of_no_interval():
    scm = ce.SCM(lambda: pyro.deterministic("y", pyro.sample("z", COIN)), protected="z", output="y")
    exact = ce.sensitivity(scm, critical=(), stability=[1])
    assert "95%" not in str(exact) + exact.to_html()
    scm = ce.SCM(shifted, protected="z", output="x", threshold=0)
    sampled = ce.sensitivity(scm, critical=(), stability=[1])
    assert "non-exempt bits [95%]" in str(sampled)
    assert "rank, with 95% intervals." in sampled.to_html()

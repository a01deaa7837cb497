"""Fitted graphs against least squares, counted frequencies and the truth behind simulated data."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalexempt as ce

N = 3000


@pytest.fixture(scope="module")
def people():
    # group -> every other column; pay/h -> visits, grade, job, hired; site alone.
    rng = np.random.default_rng(0)
    z = rng.random(N) < 0.6
    pay = 20 + 4 * z + 2 * rng.normal(size=N)
    x = (pay - 22) / 3
    tastes = np.column_stack([0 * x, x, z - 0.5]) + rng.gumbel(size=(N, 3))
    return pd.DataFrame(
        {
            "group": np.where(z, " b", " a"),
            "site": np.where(rng.random(N) < 0.2 + 0.5 * z, "north", "south"),
            "pay/h": pay,
            "visits": rng.negative_binomial(4, 4 / (4 + np.exp(1 + 0.5 * x))),
            "grade": np.array([10, 20, 50])[np.digitize(x + rng.logistic(size=N), [-1, 1])],
            "job": np.array(["p", "q", "r"])[tastes.argmax(1)],
            "hired": rng.random(N) < special.expit(x - z),
        }
    )


@pytest.fixture(scope="module")
def posterior(people):
    edges = [("group", "pay/h"), ("group", "job"), ("group", "hired")]
    edges += [("pay/h", name) for name in ("visits", "grade", "job", "hired")]
    mechanisms = dict.fromkeys(people, "linear") | {"visits": "linear count"}
    return ce.fit_graph(
        [*edges, ("site", "grade")],
        people,
        protected=["group", "site"],
        output="grade",
        threshold=30,
        mechanisms=mechanisms,
    )


def test_a_linear_mechanism_agrees_with_least_squares(people):
    posterior = ce.fit_graph(
        [("group", "pay/h")], people, protected="group", mechanisms={"pay/h": "linear"}
    )
    z, pay = (people["group"] == " a").to_numpy(float), people["pay/h"].to_numpy()
    (slope, _), covariance = np.polyfit(z, pay, 1, cov=True)
    draws, error = posterior.draws["pay/h ~ group"] * pay.std(), covariance[0, 0] ** 0.5
    assert posterior.converged
    assert float(draws.mean()) == pytest.approx(slope, abs=0.2 * error)
    assert float(draws.std()) == pytest.approx(error, rel=0.15)


def test_protected_columns_keep_their_joint_shares_without_an_edge(people, posterior):
    simulated = posterior.scm.sample(50_000)[["group", "site"]].astype(str)
    counted = people[["group", "site"]].value_counts(normalize=True).to_dict()
    assert simulated.value_counts(normalize=True).to_dict() == pytest.approx(counted, abs=0.01)


def test_each_kind_recovers_the_law_behind_the_data(posterior):
    found = posterior.scm.do({"group": " b", "pay/h": 25}).sample(50_000)
    mean = np.exp(1.5)
    assert found["visits"].mean() == pytest.approx(mean, rel=0.05)
    assert found["visits"].var() == pytest.approx(mean + mean**2 / 4, rel=0.15)
    assert found["hired"].mean() == pytest.approx(0.5, abs=0.04)
    grades, jobs = (
        found[name].value_counts(normalize=True).sort_index() for name in ("grade", "job")
    )
    assert grades.cumsum()[[10, 20]].tolist() == pytest.approx(special.expit([-2, 0]), abs=0.04)
    assert jobs.tolist() == pytest.approx(special.softmax([0, 1, 0.5]), abs=0.04)


def test_a_threshold_is_in_the_units_of_the_column(posterior):
    found = posterior.scm.sample(500)
    assert (found["decision"] == (found["grade"] > 30)).all()


def test_a_predictor_gets_the_users_own_labels(people, posterior):
    seen = []

    def predictor(frame):
        seen.append(frame)
        return frame["job"] == "q"

    posterior.with_predictor(predictor, features=["group", "job", "grade", "hired"])
    for name, column in seen[0].items():
        assert set(column) == set(people[name])
    assert seen[0][["grade", "hired"]].dtypes.tolist() == [np.int64, bool]


def test_a_saved_graph_is_complete(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    loaded = ce.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.scm.sample(100), posterior.scm.sample(100))
    assert loaded.notes == posterior.notes
    assert "'visits' is count: a linear negative binomial regression on 'pay/h'." in loaded.notes


def test_a_flexible_mechanism_follows_a_curve_an_interaction_and_skewed_noise():
    rng = np.random.default_rng(1)
    z, x = rng.integers(0, 2, N), rng.uniform(-2, 2, N)
    y = x**2 + z * x + (0.5 + 0.5 * z) * np.sinh(np.arcsinh(rng.normal(size=N)) + 0.5)
    scm = ce.fit_graph([("z", "y"), ("x", "y")], {"z": z, "x": x, "y": y}, protected="z").scm
    noise = np.sinh(np.arcsinh(special.ndtri([0.1, 0.5, 0.9])) + 0.5)
    for group, at in [(0, 0), (0, -1.5), (1, 1.5)]:
        found = scm.do({"z": group, "x": at}).sample(50_000)["y"].quantile([0.1, 0.5, 0.9])
        truth = at**2 + group * at + (0.5 + 0.5 * group) * noise
        assert found.tolist() == pytest.approx(truth, abs=0.2)


def test_rows_with_gaps_are_used_and_not_dropped():
    # x is mostly missing where y is 1, so complete rows alone would put P(y = 1) near 0.17.
    rng = np.random.default_rng(2)
    z, x = rng.integers(0, 2, (2, N))
    y = rng.random(N) < 0.2 + 0.6 * x
    frame = pd.DataFrame({"z": z, "x": np.where(y & (rng.random(N) < 0.8), np.nan, x), "y": y})
    found = ce.fit_graph([("z", "x"), ("x", "y")], frame, protected="z").scm.sample(50_000)
    assert found[["x", "y"]].mean().tolist() == pytest.approx([0.5, 0.5], abs=0.04)


def test_whole_numbers_stay_whole_for_a_predictor():
    rng, seen = np.random.default_rng(3), []
    table = {"z": rng.integers(0, 2, 500), "age": rng.normal(40, 10, 500).round()}
    posterior = ce.fit_graph([("z", "age")], table, protected="z", mechanisms="linear")
    people = posterior.with_predictor(lambda x: seen.append(x) or x.age, features="age").scm.sample(
        99
    )
    assert not (pd.concat([*seen, people])["age"] % 1).any()
    assert people["age"].std() == pytest.approx(10, rel=0.25)


def test_workers_do_not_change_the_draws(people):
    edges = [("group", "site"), ("site", "job")]
    with joblib.parallel_config("threading"):
        shared = ce.fit_graph(edges, people, n_jobs=2)
    assert shared.draws.equals(ce.fit_graph(edges, people).draws)
    with pytest.raises(ce.CausalExemptError, match="n_jobs takes"):
        ce.fit_graph(edges, people, n_jobs=0)


def test_a_graph_of_format_1_gives_what_the_release_that_saved_it_gave():
    posterior = ce.load(Path(__file__).with_name("format1.nc"))
    assert sum(float(own.sum()) for own in posterior.draws.values()) == pytest.approx(46.63929177)
    found = posterior.scm.sample(3, seed=1).to_dict("list")
    assert (found["job"], found["grade"], found["visits"]) == (["c", "a", "a"], [1] * 3, [2, 3, 4])
    assert found["pay"] == pytest.approx([0.88727433, 1.48274810, 1.13107812])
    assert found["x"] == pytest.approx([-0.08474973, 1.34311378, 1.06990034])

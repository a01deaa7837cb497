"""``ce.audit_model`` and its command, on worlds whose truth is known by simulation."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import typer
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import causalexempt as ce
from causalexempt.cli.gates import gate_gaps
from causalexempt.inference.graphs.logits import banded_dichotomies, dichotomies

QUICK = {"protected": "sex", "critical": "test", "reference": "M", "num_draws": 16, "tol": 0.3}


def world(people, seed=0, twin=False):
    """With ``twin``, each woman's features but for the test are those of a man."""
    rng = np.random.default_rng(seed)
    woman = rng.random(people) < 0.4
    test, seen = rng.normal(-0.4 * woman, 1), woman * (not twin)
    odds = np.column_stack([0 * test, 2 * seen - 1, 0.5 * test, 0 * test - 3])
    job = (odds + rng.gumbel(size=odds.shape)).argmax(1)
    income = np.exp(rng.normal(0.3 * test, 0.8))
    return pd.DataFrame(
        {
            "sex": np.where(woman, "F", "M"),
            "test": test,
            "job": pd.Categorical.from_codes(job, ["clerk", "nurse", "NA", "=pilot"]),
            "income": np.where(rng.random(people) < expit(1.5 * seen - 2), np.nan, income),
            "stars": np.digitize(test + rng.logistic(size=people), [-2, -1, 0, 1]),
        }
    )


def rule(x):
    return x.test - 1.5 * (x.job == "nurse") - x.income.isna() + 0.1 * x.stars


@pytest.fixture(scope="module")
def audited():
    table = world(3000)
    return table, ce.audit_model(rule, table, **QUICK | {"num_draws": 32}, threshold=0)


def test_the_gap_its_proxies_and_the_real_rows(audited):
    table, found = audited
    own, twins = (world(400_000, 1, twin) for twin in (False, True))
    truth = ((rule(own) > 0) * 1.0 - (rule(twins) > 0))[own.sex == "F"].mean()
    row, rates = found.gaps.loc["F"], (rule(table) > 0).groupby(table.sex).mean()
    assert row.unexplained_lower < truth < row.unexplained_upper < row.unexplained_lower + 0.09
    assert row.real_gap == pytest.approx(rates["F"] - rates["M"])
    assert row["size"] == (table.sex == "F").sum()
    shares = found.proxies.loc["F", "accounts_for"]
    assert shares.sort_values().index[:2].tolist() == ["job", "income"]
    assert shares.sum() == pytest.approx(row.unexplained, abs=0.01)
    assert (found.critical, found.order[:2]) == (("test",), ("sex", "test"))
    first_screen = found.to_html().partition("<h2>")[0]
    for words in ("sex = F", "fewer of these", "job (", "in this order", "On the real rows"):
        assert words in first_screen
    assert "posterior" not in json.loads(json.dumps(found.to_dict()))


def test_its_posterior_takes_people_with_gaps_and_is_saved_whole(audited, tmp_path):
    table, found = audited
    people = table.iloc[:60]
    each = ce.affected(found.posterior, people, critical="test", reference="M")
    men = people.sex == "M"
    assert not each.change[men].any()
    assert each.twin_income[men].tolist() == pytest.approx(people.income[men].tolist(), nan_ok=True)
    assert each.twin_job[men].tolist() == people.job[men].tolist()
    assert each.twin_stars[men].tolist() == people.stars[men].tolist()
    assert each.lowered[rule(people) > 0].max() == 0 < each.lowered.max()
    found.posterior.save(tmp_path / "fit.nc")
    simulated = ce.load(tmp_path / "fit.nc").scm.sample(20_000)
    assert simulated.income.isna().mean() == pytest.approx(table.income.isna().mean(), abs=0.015)
    assert not found.posterior.check().rejected


def test_a_fit_that_misses_the_real_gap_warns():
    rng = np.random.default_rng(0)
    sex = rng.choice(["F", "M"], 2000)
    # Women's values are whole numbers, which no smooth mechanism can learn.
    x = np.where(sex == "F", rng.normal(0, 3, 2000).round(), rng.normal(0, 3, 2000))
    table = pd.DataFrame({"sex": sex, "test": rng.integers(2, size=2000), "x": x})
    with pytest.warns(ce.CausalExemptWarning, match="differs from its gap on the real rows"):
        found = ce.audit_model(lambda own: own.x % 1 == 0, table, **QUICK)
    assert "go by the real rows" in found.verdict
    assert found.verdict.startswith("Unexplained gap found, on the real rows")
    with pytest.raises(typer.Exit):
        gate_gaps(found, 0.5)


def test_missing_confounders_are_held_equal_on_the_real_rows_too():
    rng = np.random.default_rng(0)
    region = rng.choice(np.array(["n", "s", None], object), 1000)
    sex = np.where(rng.random(1000) < np.where(pd.isna(region), 0.8, 0.2), "F", "M")
    table = pd.DataFrame({"region": region, "sex": sex, "test": rng.integers(2, size=1000)})
    found = ce.audit_model(lambda x: -5.0 * x.region.isna(), table, **QUICK, confounders="region")
    row, lost = found.gaps.loc["F"], table.region.isna().groupby(table.sex).mean()
    assert [row.unexplained, row.real_unexplained] == pytest.approx([0, 0], abs=1e-9)
    assert row.real_gap == pytest.approx(-5 * (lost["F"] - lost["M"]))
    assert (found.confounders, found.verdict[:3]) == (("region",), "No ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["test", "salary"]}, "features.*'salary'"),
        ({"confounders": "test"}, "'test' is in both confounders and critical"),
        ({"features": ["test", "id"]}, "'id'.*identifier.*features="),
        ({"features": "test", "reference": "W"}, "no group 'W'"),
        ({"features": "test", "num_draws": 2}, "num_draws"),
    ],
)
def test_bad_input_is_refused_before_the_fit(options, message, monkeypatch):
    monkeypatch.delattr("causalexempt.audits.trained.fit_chain")
    table = world(300).assign(id=range(300))
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.audit_model(lambda x: x.test > 0, table, **QUICK | options)


def test_a_model_whose_features_the_table_lacks():
    table = world(300)
    model = LogisticRegression().fit(table[["test", "stars"]], table.test > 0)
    with pytest.raises(ce.CausalExemptError, match="trained on 'stars', which the table lacks"):
        ce.audit_model(model, table.drop(columns="stars"), **QUICK)


@pytest.mark.parametrize("counts", [[5, 1, 1, 9, 2], list(range(1, 40)), [900, *[3] * 30]])
def test_the_chances_of_a_tree_add_up(counts):
    cut, bands = banded_dichotomies(counts := np.array(counts), [4, 3])
    assert bands[2] < bands[3] < bands[4]
    for sides in (dichotomies(counts), banded_dichotomies(counts)[0], cut):
        odds = np.random.default_rng(0).normal(size=(len(sides), 1))
        chances = np.where(sides, expit(np.array(sides) * odds), 1).prod(axis=0)
        assert chances.sum() == pytest.approx(1)


def test_its_result_is_not_taken_for_its_posterior(audited):
    with pytest.raises(ce.CausalExemptError, match=r"not a ModelAudit. Pass its \.posterior"):
        ce.sensitivity(audited[1], critical=(), stability=[1])


def test_a_number_is_kept_within_the_band_that_is_its_group():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(19, 70, 800), "test": rng.integers(2, size=800)})
    table["band"] = np.where(table.age > 25, "older", "young")
    found = ce.audit_model(
        lambda x: x.test * (x.age > 25), table, **QUICK | {"protected": "band", "reference": None}
    )
    truth = -table.test[table.age <= 25].mean()
    assert found.gaps.unexplained_lower["young"] < truth < found.gaps.unexplained_upper["young"]
    people = found.posterior.scm.sample(20_000)
    assert ((people.age > 25) == (people.band == "older")).mean() > 0.99


def test_the_command_makes_bands_and_tests_its_finding(run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(23, 29, 1200), "test": rng.integers(2, size=1200)})
    table.to_csv(data := tmp_path / "people.csv", index=False)
    (script := tmp_path / "model.py").write_text("def model(x): return x.test * (x.age > 25)")
    asked = "audit-model", script, data, "--protected", "age", "--critical", "test"
    asked += "--bins", "age=25", "--reference", "> 25", "--num-draws", 8, "--json"
    code, printed, _ = run(*asked, "--stability", 1, "--html", page := tmp_path / "audit.html")
    found, truth = json.loads(printed), -table.test[table.age <= 25].mean()
    assert (code, found["protected"]) == (0, ["age band"])
    assert found["gaps"][0]["unexplained"] == pytest.approx(truth, abs=0.03)
    assert found["sensitivity"]["points"][0]["unexplained"] == pytest.approx(truth, abs=0.03)
    for text in ("If twins keep less", "<dt>model</dt><dd>model", "SHA-256 of the audited columns"):
        assert text in page.read_text()
    refused = {"--stability=2": "from 0 to 1", "--bins=test=0": "protected column"}
    for flag, message in refused.items():
        code, printed, error = run(*asked, flag)
        assert (code, printed, message in error) == (2, "", True)


def test_the_command(run, tmp_path):
    table = world(1500).drop(columns="job").assign(test=lambda x: (x.test > 0) * 1)
    taken = table[["test", "income"]]
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(taken, taken.income > 0)
    model.booster_.save_model(tmp_path / "model.txt")
    table.to_csv(data := tmp_path / "people.csv", index=False)
    roles = "--protected", "sex", "--critical", "test", "--threshold", 0.5, "--num-draws", 16
    extras = "--json", "--fail-gap", 0.05, "--affected", tmp_path / "each.csv"
    code, printed, _ = run("audit-model", tmp_path / "model.txt", data, *roles, *extras)
    assert code == 1
    truth = expit(-2) - expit(-0.5)
    assert json.loads(printed)["gaps"][0]["unexplained"] == pytest.approx(truth, abs=0.05)
    assert len(pd.read_csv(tmp_path / "each.csv")) == len(table)
    (tmp_path / "model.pkl").write_bytes(b"")
    code, _, error = run("audit-model", tmp_path / "model.pkl", data, *roles)
    assert (code, "--allow-pickle" in error) == (2, True)
    assert run("audit", "canonical2", "--fail-gap", 0.5)[0] == 1
    assert run("audit", "canonical1", "--fail-gap", 0.5)[0] == 0

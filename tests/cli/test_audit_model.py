"""The audit-model command."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalexempt as ce
from tests.trained.people import staff, stratified

ROLES = "--protected", "sex", "--critical", "grade", "--reference", "M", "--tol", 0.2, "--json"


def with_incomes(count):
    """Women's incomes are missing more often."""
    rng = np.random.default_rng(0)
    woman = rng.random(count) < 0.4
    income = np.where(rng.random(count) < expit(1.5 * woman - 2), np.nan, rng.lognormal(size=count))
    test = 1 * (rng.normal(-0.4 * woman) > 0)
    return pd.DataFrame({"sex": np.where(woman, "F", "M"), "test": test, "income": income})


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_the_model_gets_the_files_own_cells(run, tmp_path, suffix):
    people = staff()
    people = people.assign(code=people["golf"].map({1: "01", 0: "1"}), word=["NA", "a "] * 600)
    people = people.assign(big=2**60 + people.index, rate=people.index / 7, flag=people["golf"] > 0)
    checks = (
        "x['code'].isin(['01', '1']) & x['word'].isin(['NA', 'a ']) & (x['flag'].dtype == bool)"
    )
    checks += " & x['rate'].isin(np.arange(1200) / 7) & x['big'].astype(str).str.isdigit()"
    people["dti"] = ["36", "41", "36", "20%-<30%"] * 300
    checks += " & x['dti'].isin(['36', '41', '20%-<30%']) & (x.filter(like='index').shape[1] == 0)"
    path = tmp_path / f"people{suffix}"
    if suffix == ".csv":
        people.to_csv(path, index=False)
    else:
        people.sample(frac=1, random_state=0).assign(
            day=pd.Timestamp("2026-05-01"), digits="7"
        ).to_parquet(path)
        checks += " & (x['day'].dt.month == 5) & (x['digits'] == '7')"
    source = f"import numpy as np\ndef model(x):\n    assert ({checks}).all()\n"
    (tmp_path / "model.py").write_text(source + "    return x['code'] == '01'")
    code, printed, _ = run("audit-model", tmp_path / "model.py", path, *ROLES)
    assert code == 0
    right = stratified(people, people["golf"])
    assert json.loads(printed)["gaps"][0]["unexplained"] == pytest.approx(right, abs=0.01)


def test_it_gives_what_python_does_and_keeps_the_files_row_numbers(run, tmp_path):
    rng = np.random.default_rng(1)
    people = staff().assign(w=rng.integers(1, 4, 1200), site=rng.choice([*"ns"], 1200))
    people = people.assign(both=people["grade"] + people["golf"], good=rng.integers(2, size=1200))
    people.loc[5, "sex"] = None
    header, *rows = people.to_csv(index=False).splitlines()
    (tmp_path / "people.csv").write_text("\n".join([header, rows[0], ",,,,,,", "", *rows[1:]]))
    (tmp_path / "model.py").write_text("def model(x): return x['both'] > 1")
    flags = "--weights", "w", "--by", "site", "--label", "good", "--missing", "drop"
    flags += "--features", "both", "--derived", "both=grade + golf", "--max-calls", 10**5
    flags += "--affected", tmp_path / "each.csv"
    _, printed, _ = run(
        "audit-model", tmp_path / "model.py", tmp_path / "people.csv", *ROLES, *flags
    )
    found = ce.audit_model(
        lambda x: x["both"] > 1,
        people,
        **{"protected": "sex", "critical": "grade", "reference": "M", "tol": 0.2},
        **{"weights": "w", "by": "site", "label": "good", "missing": "drop", "features": "both"},
        derived={"both": lambda x: x["grade"] + x["golf"]},
    )
    for name in ("gaps", "slices", "proxies", "error_rates", "dropped"):
        assert json.loads(printed)[name] == found.to_dict()[name]
    each = pd.read_csv(tmp_path / "each.csv", index_col="row")
    assert each.index.tolist() == [1, 4, 5, 6, 7, *range(9, 1203)]
    assert each["golf"].tolist() == people["golf"].drop(5).tolist()


def test_a_posterior_is_fitted_only_to_be_saved(run, tmp_path):
    staff().to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "model.py").write_text("def model(x): return x['golf']")
    flags = "--save", tmp_path / "fit.nc", "--mechanism", "grade=2,0,1"
    assert (
        run("audit-model", tmp_path / "model.py", tmp_path / "people.csv", *ROLES, *flags)[0] == 0
    )
    simulated = ce.load(tmp_path / "fit.nc").scm.sample(4000)
    assert simulated.groupby("sex")["golf"].mean().tolist() == pytest.approx([0.2, 0.8], abs=0.05)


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
    table = with_incomes(1500)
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

"""A fit that is saved without its rows: what the file gives away, and what still works."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from scipy import stats

import causalexempt as ce

N = 701
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"town": RNG.choice(["north", "south"], N), "years": RNG.gamma(9, 1.1, N)})
TABLE["sex"] = np.where(RNG.random(N) < 0.3 + 0.4 * (TABLE.town == "north"), "M", "F")
TABLE["pay"] = 3000 + 9 * TABLE.years**2 + 300 * (TABLE.sex == "M") + RNG.normal(0, 100, N)
ASKED = {"critical": "years", "num_draws": 8, "tol": 0.1}


def contents(path):
    """The manifest, and every array of the file."""
    arrays = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, part: arrays.update({name: part[()]} if hasattr(part, "shape") else {})
        )
    return json.loads(arrays.pop("manifest").tobytes()), arrays


def numbers_in(data):
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        return [number for part in data for number in numbers_in(part)]
    return [data] if isinstance(data, float) else []


def cells_given_away(path, table):
    """How many of the table's real numbers the file holds, as they are or as a graph's knots."""
    manifest, arrays = contents(path)
    numbers = numbers_in(manifest)
    for column in (manifest["recipe"] or {}).get("columns", ()):
        variable = column["variable"]
        knots = variable["centre"] + variable["scale"] * np.array(variable["knots"])
        numbers += [*knots, *np.exp(knots.clip(max=99))]
    numbers = np.concatenate([numbers, *(array.ravel() for array in arrays.values())])
    cells = table.select_dtypes(float).stack().dropna().to_numpy()
    return np.isin(cells.round(10), numbers.round(10)).sum()


@pytest.fixture(scope="module")
def graph():
    edges = [("town", "sex"), ("town", "pay"), ("sex", "pay"), ("years", "pay")]
    roles = {"protected": "sex", "output": "pay", "threshold": 4000}
    return ce.fit_graph(edges, TABLE, **roles, mechanisms={"years": "linear"})


@pytest.fixture(scope="module")
def path(graph, tmp_path_factory):
    graph.save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return path


def test_the_file_holds_nobodys_cell_unless_asked(graph, path, tmp_path):
    assert "curves in 'years'" in " ".join(graph.notes)
    assert cells_given_away(path, TABLE) == 0
    assert not any(N in array.shape for array in contents(path)[1].values())
    assert "observed_data" not in ce.load(path).to_arviz()
    graph.save(tmp_path / "whole.nc", data=True)
    assert cells_given_away(tmp_path / "whole.nc", TABLE) == 2 * N
    # Saving again takes the rows out, and keeps them out.
    for source in (tmp_path / "whole.nc", path):
        ce.load(source).save(tmp_path / "again.nc")
        assert (tmp_path / "again.nc").read_bytes() == path.read_bytes()


def test_it_is_audited_as_the_fit_was(graph, path):
    loaded = ce.load(path)
    before, after = (ce.audit(fit, **ASKED) for fit in (graph, loaded))
    assert after.to_dict() == before.to_dict()
    assert after.gaps.equals(before.gaps)
    assert repr(loaded) == repr(graph)
    assert (loaded.check().p_value, loaded.check().findings) == (before.check.p_value, ())
    assert "saved with the fit" in repr(loaded.check())


def test_a_call_that_needs_the_rows_asks_and_load_takes_them(graph, path, tmp_path):
    loaded = ce.load(path)
    hidden = {"critical": "years", "hidden": ["years", "pay"], "correlations": [0.1]}
    for call in (
        lambda: loaded.check(TABLE),
        lambda: loaded.save(tmp_path / "fit.nc", data=True),
        lambda: loaded.to_arviz(pointwise=True),
        lambda: ce.sensitivity(loaded, **hidden),
    ):
        with pytest.raises(ce.CausalExemptError, match=r"data=.*ce\.load|ce\.load\(path, data="):
            call()
    assert ce.load(path, data=TABLE).check().to_dict() == graph.check().to_dict()
    assert ce.load(path, data=TABLE[::-1].round(7).assign(n=1), counts="n").summary().people == N
    for table, fault in [
        (TABLE[1:], "700 people, not 701"),
        (TABLE.drop(columns="pay"), "no column 'pay'"),
        (TABLE.assign(pay=TABLE.pay + 1), "'pay' has another mean"),
    ]:
        with pytest.raises(ce.CausalExemptError, match=f"not the table that was fitted.*{fault}"):
            ce.load(path, data=table)


def test_groups_that_a_confounder_fixes_are_still_refused(tmp_path):
    table = {"town": list("aabb"), "sex": list("FFMM"), "y": [0, 1, 0, 1], "n": [90, 40, 50, 80]}
    edges = [("town", "sex"), ("town", "y"), ("sex", "y")]
    ce.fit_graph(edges, table, protected="sex", output="y", counts="n").save(tmp_path / "fit.nc")
    with pytest.raises(ce.CausalExemptError, match="In the table, 'town' fix 'sex'"):
        ce.audit(ce.load(tmp_path / "fit.nc"), critical=[])


def test_a_rejection_is_remembered(tmp_path):
    table = {"z": [0, 0, 1, 1], "x": [0, 1, 0, 1], "y": [0, 0, 1, 1], "n": [300] * 4}
    fit = ce.fit_graph([("z", "x"), ("x", "y")], table, protected="z", output="y", counts="n")
    fit.save(tmp_path / "fit.nc")
    found = ce.audit(ce.load(tmp_path / "fit.nc"), critical="x", num_draws=8)
    assert "The data reject the fitted causal model." in " ".join(str(found).split())
    assert "Rejected when the fit was saved" in found.check.to_html()


def one_chief():
    return {"z": [0, 1, 1], "job": ["clerk", "clerk", "chief"], "n": [50, 50, 4]}, [("z", "job")]


def one_woman_chief():
    table = {"z": [0, 0, 1, 1] * 2, "job": ["clerk", "chief"] * 4, "paid": [0] * 4 + [1] * 4}
    return table | {"n": [90, 4, 90, 90, 90, 0, 90, 90]}, [("z", "paid"), ("job", "paid")]


def one_full_share():
    shares = np.append(np.linspace(0.01, 0.5, 59), 1)
    return {"z": [0, 1] * 30, "used": shares, "n": 4}, [("z", "used")]


@pytest.mark.parametrize(
    ("case", "named"),
    [(one_chief, "'job'"), (one_woman_chief, "'z', 'job'"), (one_full_share, "'used'")],
)
def test_parameters_of_a_few_people_are_saved_only_if_asked(case, named, tmp_path):
    table, edges = case()
    fit = ce.fit_graph(edges, pd.DataFrame(table), protected="z", counts="n")
    path = tmp_path / "fit.nc"
    with pytest.raises(ce.CausalExemptError, match=f"Under 5 people .* of {named},.*min_group"):
        fit.save(path)
    assert not path.exists()
    fit.save(path, data=True)
    with pytest.raises(ce.CausalExemptError, match="Under 5 people"):
        ce.load(path).save(path)
    fit.save(path, min_group=4)
    assert ce.load(path).draws.equals(fit.draws)


def test_a_programs_rare_value_is_refused_with_or_without_the_program(tmp_path):
    def program():
        pyro.sample("ill", dist.Bernoulli(pyro.sample("rate", dist.Beta(1.0, 1.0))))

    fit = ce.fit(ce.SCM(program, parameters="rate"), {"ill": [0] * 50 + [1]})
    fit.save(path := tmp_path / "fit.nc", data=True)
    for posterior in (fit, ce.load(path)):
        with pytest.raises(ce.CausalExemptError, match="some value of 'ill'"):
            posterior.save(path)


@pytest.mark.parametrize(
    ("column", "cells", "named"),
    [
        ("chief", [1] + [0] * 19, "'chief',"),
        ("pay", [9.0] + [np.nan] * 19, "'pay .if given.',"),
        ("pay", [9.0] + [np.nan] * 9 + [8.0] * 10, "'female', 'pay .if given.',"),
    ],
)
def test_one_persons_dummy_or_cell_is_refused(column, cells, named, tmp_path):
    def program(female, chief, pay=None):
        w = pyro.sample("w", dist.Normal(0.0, 9.0).expand([2]).to_event(1))
        with pyro.plate("data", len(chief)):
            pyro.sample("pay", dist.Normal(w[0] * female + w[1] * chief, 1.0), obs=pay)

    table = pd.DataFrame({"female": [1] * 10 + [0] * 10, "chief": [0, 1] * 10, "pay": 8.0})
    table[column] = cells
    scm = ce.SCM(program, inputs=table[["female", "chief"]], protected="female")
    posterior = ce.Posterior.from_draws(scm, {"w": np.ones((8, 2))}, table)
    with pytest.raises(ce.CausalExemptError, match=f"Under 5 people .* of {named}"):
        posterior.save(tmp_path / "fit.nc")


def test_a_model_audits_posterior_holds_no_cell_for_its_gaps(tmp_path):
    table = TABLE[["sex", "years"]].assign(years=TABLE.years.mask(TABLE.index < 100))
    roles = {"protected": "sex", "critical": "years", "features": ["years"]}
    fit = ce.audit_model(lambda x: x.years.fillna(0) > 9, table, **roles).posterior
    fit.save(tmp_path / "fit.nc")
    assert cells_given_away(tmp_path / "fit.nc", table) == 0
    assert ce.load(tmp_path / "fit.nc", data=table).check().to_dict() == fit.check().to_dict()


def regression(years, pay=None, power=1):
    slope = pyro.sample("slope", dist.Normal(0.0, 500.0))
    with pyro.plate("people", len(years)):
        mean = pyro.deterministic("mean", slope * years**power)
        pyro.sample("pay", dist.Normal(mean, 900.0), obs=pay)


def test_a_programs_inputs_stay_out_of_the_file(tmp_path):
    table = TABLE[["years", "pay"]]
    scm = ce.SCM(regression, inputs=table[["years"]])
    fit = ce.Posterior.from_draws(scm, {"slope": np.linspace(380, 400, 8)}, table)
    fit.save(path := tmp_path / "fit.nc")
    assert cells_given_away(path, table) == 0
    assert {len(site["values"]) for site in contents(path)[0]["sites"].values()} == {1}
    people = fit.scm.sample(20)
    assert ce.load(path, scm).scm.sample(20).equals(people)
    other = ce.SCM(regression, inputs=table[["years"]][:50])
    with pytest.raises(ce.CausalExemptError, match=r"inputs are not those.*data=table"):
        ce.load(path, other)
    assert ce.load(path, other, data=table).scm.sample(20).equals(people)
    edited = ce.SCM(regression, inputs=table[["years"]], kwargs={"power": 2})
    with pytest.raises(ce.CausalExemptError, match="'mean' gives other values"):
        ce.load(path, edited)


def test_a_file_of_format_3_opens_in_every_release():
    # It was fitted to 100 women, of whom 30 were hired, and 200 men, of whom 120 were.
    loaded = ce.load(Path(__file__).with_name("format3.nc"))
    hired = loaded.draws["hired ~ shares"].to_numpy().reshape(-1, 2, 2)[..., 1]
    assert stats.kstest(hired[:, 0], stats.beta(31, 71).cdf).pvalue > 0.01
    found = ce.audit(loaded, critical=[], favourable=1, num_draws=40)
    assert found.gaps["gap"].tolist() == pytest.approx([31 / 102 - 121 / 202], abs=0.03)
    assert (loaded.summary().people, loaded.check().verdict) == (300, "inconclusive")
    table = {"sex": list("FFMM"), "hired": [0, 1, 0, 1], "n": [70, 30, 80, 120]}
    assert ce.load(Path(__file__).with_name("format3.nc"), data=table, counts="n").check().findings

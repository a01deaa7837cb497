import json

import pytest
from scipy import stats

import causalexempt as ce

# Women are hired at 20% and men at 60%, whatever their skill. For the 40% whose noise lies between,
# the decision gives sex away, and for the rest it says nothing: 0.4 bits, none of them exempt.
ROWS = [
    (sex, skill, hired, round(5000 * (rate if hired == "yes" else 1 - rate)))
    for sex, rate in [("F", 0.2), ("M", 0.6)]
    for skill in ("low", "high")
    for hired in ("no", "yes")
]
PROGRAM = """
import pyro, pyro.distributions as dist, torch
import causalexempt as ce

def program():
    print("running")
    rates = pyro.sample("rates", dist.Beta(torch.ones(2), 1.0).to_event(1))
    sex = pyro.sample("sex", dist.Bernoulli(0.5))
    pyro.sample("hired", dist.Bernoulli(rates[sex.long()]))

levels = {"sex": ["F", "M"], "hired": ["no", "yes"]}
scm = ce.SCM(program, protected="sex", output="hired", parameters="rates", levels=levels)
critical, counts = [], "n"
"""
FEW = ["--num-draws", 8, "--json"]
GRAPH = [
    "g.txt",
    "--data",
    "t.csv",
    "--protected",
    "sex",
    "--output",
    "hired",
    "--critical",
    "skill",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [("sex", "skill", "hired", "n"), *ROWS]
    (tmp_path / "t.csv").write_text("\n".join(";".join(map(str, line)) for line in lines))
    (tmp_path / "g.txt").write_text("sex -> hired\nskill -> hired\n")
    (tmp_path / "mine.py").write_text(PROGRAM)


def test_edges_are_fitted_audited_saved_and_audited_again(run):
    _, fitted, _ = run("audit", *GRAPH, "--counts", "n", "--save", "fit.nc", *FEW)
    saved = "audit", "fit.nc", "--critical", "skill"
    _, out, _ = run(*saved, "--num-draws", 40, "--json")
    result = json.loads(out)
    assert result["total"] == pytest.approx(0.4, abs=0.005)
    assert result["non_exempt"] == pytest.approx(0.4, abs=0.005)
    assert any(note.startswith("'hired' is binary") for note in result["notes"])
    assert run(*saved, *FEW)[1] == fitted
    assert run(*saved, "--data", "t.csv", "--counts", "n", *FEW)[1] == fitted
    assert "8 people, not 20,000" in run(*saved, "--data", "t.csv")[2]
    assert "observed_data" not in ce.load("fit.nc").to_arviz()
    code, _, said = run("audit", *GRAPH, "--counts", "n", "--save", "b.nc", "--min-group", 10**5)
    assert code == 2
    assert "Under 100000 people" in said


def test_a_program_is_fitted_and_its_saved_fit_needs_it_again(run):
    _, fitted, _ = run(
        "audit", "mine.py", "--data", "t.csv", "--save", "fit.nc", "--save-data", *FEW
    )
    assert ce.load("fit.nc").to_arviz().constant_data["counts"].sum() == 20_000
    saved = "audit", "mine.py", "--posterior", "fit.nc"
    _, out, _ = run(*saved, "--num-draws", 100, "--json")
    result = json.loads(out)
    # The total is the gap between the two rates, whose posteriors are Beta laws.
    spread = (stats.beta(2001, 8001).var() + stats.beta(6001, 4001).var()) ** 0.5
    expected = stats.norm(0.4, spread).interval(0.95)
    assert result["intervals"]["total"] == pytest.approx(expected, abs=spread)
    assert "as many people as its 'n' says" in " ".join(result["notes"])
    assert run(*saved, *FEW)[1] == fitted
    assert json.loads(run(*saved, "--data", "t.csv", *FEW)[1]) == json.loads(fitted)
    assert "--posterior fit.nc" in run("audit", "fit.nc", "--critical", "")[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine.py"], "--data FILE"),
        (["mine.py", "--counts", "n"], "--counts: this is for use with --data"),
        (
            ["mine.py", "--data", "t.csv", "--output", "sex"],
            "--output: this is for a file of edges",
        ),
        (["mine.py", "--data", "none.csv"], "does not exist"),
        (["mine.py", "--data", "t.csv", "--delimiter", ","], "--delimiter"),
        (["berkeley", "--data", "t.csv"], "no column 'Gender'"),
        (["g.txt", "--data", "t.csv"], "needs --data, --protected and --output"),
        (["none.txt"], "no file 'none.txt'"),
        (["fit.nc", "--data", "t.csv", "--fit-method", "svi"], "fitted already"),
        ([*GRAPH, "--save-data"], "--save-data: this is for use with --save"),
        ([*GRAPH, "--save", "t.csv"], "ends in .nc"),
        ([*GRAPH, "--critical", "skil"], "Did you mean 'skill'"),
        ([*GRAPH, "--mechanism", "skill=low,top"], "has 'high', which"),
        ([*GRAPH, "--mechanism", "count"], "COLUMN=KIND"),
    ],
)
def test_a_wrong_command_exits_2_with_its_cause(run, arguments, cause):
    code, out, err = run("audit", *arguments)
    assert (code, out) == (2, "")
    assert cause in err


def test_the_listing_says_just_which_models_need_data(run):
    lines = run("models")[1].splitlines()
    needy = [line.split()[0] for line in lines if "--data" in line]
    assert needy == ["berkeley", "law_school", "lending"]

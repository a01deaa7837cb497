import json
import sys
from itertools import product

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

import causalexempt as ce
from benchmarks.recourse import grid_ratios, linear_ratios, successes
from causalexempt.cli import main
from tests.fitted_models import posterior_of

JOBS = ["=cook", "clerk", "nurse"]
MONTHS = [6, 12, 48]


def hiring():
    sex = pyro.sample("sex", dist.Bernoulli(0.4))
    test = pyro.sample("test", dist.Bernoulli(0.7 - 0.4 * sex))
    hours = pyro.sample("hours", dist.Normal(0.0, 2.0))
    job = pyro.sample("job", dist.Categorical(torch.ones(3)))
    months = pyro.sample("months", dist.Categorical(torch.ones(3)))
    pyro.deterministic("score", hours + 2 * test - sex + 3 * (job == 2) + months)


@pytest.fixture(scope="module")
def scm():
    levels = {"sex": ["M", "F"], "job": JOBS, "months": MONTHS}
    return ce.SCM(hiring, protected="sex", output="score", threshold=4.5, levels=levels)


@pytest.fixture(scope="module")
def cooks():
    """To pass, hours must rise by 4.5, less 2 for the test, and by 1 more for a woman."""
    rows = [("M", 1)] * 21 + [("M", 0)] * 9 + [("F", 1)] * 6 + [("F", 0)] * 14
    table = pd.DataFrame(rows, columns=["sex", "test"], index=range(100, 150))
    return table.assign(hours=0.0, job=JOBS[0], months=6)


@pytest.mark.parametrize(("noise", "people"), [(0.0, 5), (1.0, 2)])
def test_linear_models_have_their_closed_form(noise, people):
    assert linear_ratios(1, people, noise) == pytest.approx(1, abs=0.01)


def test_the_loan_model_is_no_worse_than_a_grid():
    assert grid_ratios(6).max() < 1.02


def test_a_site_may_be_called_cost():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.deterministic("y", pyro.sample("cost", dist.Normal(z, 1.0)))

    scm = ce.SCM(program, protected="z", output="y", threshold=1)
    result = ce.recourse(scm, {"z": 0, "cost": 0.25, "age": 30}, actions={"cost": [2]})
    assert "change cost from 0.25 to 2," in result.plans.notice.item()
    assert "Columns not used: 'age'." in result.notes


def test_plans_from_a_fit_work_in_the_true_model():
    """One fit's error is shared by all its plans, so only a mean over fits has a target."""
    assert np.mean([successes(seed, people=8)[0].mean() for seed in range(2)]) >= 0.88


def test_doubt_about_a_parameter_is_allowed_for():
    def program():
        slope = pyro.sample("slope", dist.Normal(1.0, 1.0))
        pyro.sample("z", dist.Bernoulli(0.5))
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(slope * x, 1.0))

    # The first chain's slopes have 1.1 as their lowest tenth, and the second's are 0.05 lower.
    slopes = np.linspace(1, 2, 501)
    scm = ce.SCM(program, protected="z", output="y", threshold=2.2, parameters="slope")
    posterior = posterior_of(scm, slope=[*slopes, *(slopes - 0.05)])
    plans = ce.recourse(posterior, {"z": 0, "x": 0.0, "y": 0.0}, actions={"x": (0, 5)}).plans
    assert plans[["do_x", "chance"]].iloc[0].tolist() == pytest.approx([2, 0.85], rel=0.01)


def test_trees_get_the_nearest_favourable_leaf():
    def program():
        pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("a", dist.Normal(0.0, 1.0))
        pyro.sample("b", dist.Normal(0.0, 1.0))

    # The tree learns the box 0.5 < a < 1.5, 0.5 < b exactly. Going too far fails.
    rows = pd.DataFrame(product([0.0, 1.0, 2.0], repeat=2), columns=["a", "b"])
    tree = DecisionTreeClassifier(random_state=0).fit(rows, (rows.a == 1) & (rows.b > 0))
    scm = ce.SCM(program, protected="z").with_predictor(tree, features=["a", "b"])
    people = {"z": [0, 0, 0], "a": [0.0, 1.0, 2.5], "b": [0.0, -1.0, 1.0]}
    asked = {"actions": {"a": (-3, 3), "b": (-3, 3)}, "costs": {"a": 1, "b": 2}}
    plans = ce.recourse(scm, people, **asked).plans
    assert plans["cost"].tolist() == pytest.approx([1.5, 3, 1], rel=0.02)
    assert plans[["do_a", "do_b"]].notna().to_numpy().tolist() == [[1, 1], [0, 1], [1, 0]]


def test_the_chance_is_measured_on_other_draws():
    def program():
        pyro.sample("z", dist.Bernoulli(0.5))
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Bernoulli(logits=x))

    scm = ce.SCM(program, protected="z", output="y")
    people = {"z": [0] * 100, "x": [0.0] * 100}
    result = ce.recourse(scm, people, actions={"x": (0, 5)}, chance=0.8)
    true = 1 / (1 + np.exp(-result.plans["do_x"]))
    assert true.tolist() == pytest.approx([0.8] * 100, abs=0.01)
    assert (result.plans["chance"] - true).mean() == pytest.approx(0, abs=5e-4)
    assert result.plans["chance"].min() < 0.8
    # Someone who was refused has had bad luck, which they keep: P(u < p | u > 1/2) = 0.8.
    refused = ce.recourse(scm, {"z": 0, "x": 0.0, "y": 0}, actions={"x": (0, 5)}, chance=0.8)
    assert refused.plans["do_x"].item() == pytest.approx(np.log(9), rel=0.01)


def test_an_action_never_moves_the_group():
    def program():
        town = pyro.sample("town", dist.Normal(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(logits=town))
        pyro.deterministic("score", town + 10 * z)

    scm = ce.SCM(program, protected="z", output="score", threshold=4)
    plans = ce.recourse(scm, {"town": 0.0, "z": 0}, actions={"town": (0, 9)}, chance=0.5).plans
    assert plans["do_town"].item() == pytest.approx(4, rel=0.01)


def test_lists_and_labels_match_brute_force(scm):
    people = scm.sample(40).drop(columns=["score", "decision"])
    actions = {"job": JOBS, "months": (6, 48), "test": [1]}
    plans = ce.recourse(scm, people, actions=actions, costs={"months": 0.05, "test": 0.7}).plans
    for person, cost in zip(people.itertuples(), plans["cost"], strict=True):
        enough = [
            (job != person.job) + 0.05 * abs(months - person.months) + 0.7 * (test - person.test)
            for job, months, test in product(JOBS, MONTHS, {1, person.test})
            if person.hours + 2 * test - (person.sex == "F") + 3 * (job == "nurse")
            > 4.5 - MONTHS.index(months)
        ]
        assert cost == pytest.approx(min(enough, default=np.inf))
    assert {0, np.inf} < set(plans["cost"])


@pytest.mark.parametrize(
    ("actions", "costs"),
    [
        ({"age": (18, 70), "debts": (0, 9)}, [1, 4, 6]),
        ({"age": ("now", 70), "debts": (0, "now")}, [5, 4, np.inf]),
        ({"age": (18, "now"), "debts": ("now", 9)}, [1, 10, 42]),
    ],
)
def test_an_action_may_go_one_way_only(actions, costs):
    def program():
        pyro.sample("z", dist.Bernoulli(0.5))
        age = pyro.sample("age", dist.Uniform(18.0, 80.0))
        debts = pyro.sample("debts", dist.Poisson(2.0))
        pyro.deterministic("y", (age <= 30) | ((age - 72).abs() > 2) & (age > 36) & (debts == 0))

    scm = ce.SCM(program, protected="z", output="y")
    people = {"z": [0, 0, 0], "age": [31.0, 40.0, 72.0], "debts": [0, 1, 1]}
    plans = ce.recourse(scm, people, actions=actions, costs={"age": 1, "debts": 4}).plans
    assert plans["cost"].tolist() == pytest.approx(costs, rel=0.02)


def test_the_gap_in_cost_and_what_explains_it(scm, cooks):
    result = ce.recourse(scm, cooks, actions={"hours": (0, 9)}, critical="test")
    # By default, a standard deviation of 2 costs 1.
    assert result.costs == pytest.approx({"hours": 0.5}, rel=0.01)
    gap = result.gaps.loc["F", ["gap", "explained", "unexplained"]]
    assert gap.tolist() == pytest.approx([0.9, 0.4, 0.5], abs=0.01)
    low, high = result.interval("unexplained")
    assert 0 < low < 0.5 < high
    assert result.plans.index.equals(cooks.index)
    assert result.plan_gaps.empty
    assert "Unexplained gap found" in str(result)
    assert "<img" in result.to_html()


def test_people_with_no_plan_stay_in_the_comparison(scm, cooks, tmp_path):
    result = ce.recourse(scm, cooks, actions={"hours": (0, 5)}, costs={"hours": 1})
    assert np.isinf(result.plans["cost"]).tolist() == [False] * 36 + [True] * 14
    assert result.gaps.loc["F", "size"] == 20
    assert result.gaps.loc["F", "observed"] == pytest.approx(0.3 * 3.5 + 0.7 * 4.5, rel=0.01)
    assert result.plan_gaps.loc["F", "gap"] == pytest.approx(-0.7)
    assert "no plan found: 14." in " ".join(str(result).split())
    result.to_excel(tmp_path / "plans.xlsx")
    sheets = pd.read_excel(tmp_path / "plans.xlsx", sheet_name=None)
    assert list(sheets) == ["plans", "gaps", "plan_gaps", "notes"]
    assert sheets["plans"].iloc[-1][["index", "notice"]].tolist() == [
        149,
        "No allowed change to hours was found to be enough for score > 4.5.",
    ]


def test_nobody_has_a_plan(scm, cooks):
    result = ce.recourse(scm, cooks, actions={"hours": [1]})
    assert result.gaps.empty
    assert result.plan_gaps.loc["F", ["observed", "gap"]].tolist() == [0, 0]


def test_one_person_gets_a_notice_and_no_gaps(scm, cooks):
    result = ce.recourse(scm, cooks.head(1), actions={"job": JOBS})
    assert result.plans["notice"].item() == (
        "If you change job from =cook to nurse, the estimated chance of score > 4.5 is 100%."
    )
    assert result.gaps.empty
    assert "The groups are not compared" in str(result)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"actions": {"sex": ["M"]}}, "'sex' is the group"),
        ({"actions": {"score": (0, 9)}}, "'score' is the group, the output"),
        ({"actions": {"hour": (0, 1)}}, "no site 'hour'"),
        ({"actions": {"hours": (2, 1)}}, "'hours' takes a range .* not be empty"),
        ({"actions": {"hours": (1, 2, 3)}}, "'hours' takes a range"),
        ({"actions": {"hours": ("now", "now")}}, "'hours' takes numbers"),
        ({"actions": {"hours": []}}, "'hours' takes a range"),
        ({"actions": {"job": ["pilot"]}}, "no level 'pilot'"),
        ({"actions": ["hours"]}, "dicts by site"),
        ({"costs": {"job": 1}}, "no action 'job'"),
        ({"costs": {"hours": 0}}, "'hours' a cost above 0"),
        ({"costs": {"hours": "dear"}}, "'hours' a cost above 0"),
        ({"chance": 90}, "at most 1, not 90"),
        ({"people": {"sex": "F", "test": 1}}, "'hours' is missing"),
        ({"people": {"hours": 1.0}}, "'sex' is missing"),
        ({"scm": ce.SCM(hiring, protected="sex", output="score")}, "needs a decision"),
    ],
)
def test_bad_input_is_named(scm, cooks, asked, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.recourse(**{"scm": scm, "people": cooks, "actions": {"hours": (0, 9)}} | asked)


def test_the_command(tmp_path, monkeypatch, capsys):
    people, sheet = tmp_path / "people.csv", tmp_path / "plans.csv"
    people.write_text("name,z,x1,x2,x3\nAl,0,0.2,0.3,-0.1\nBo,1,1,1,0\n")
    flags = ["--actions", "x3=0..2", "--actions", "x2=1,2", "--costs", "x2=0.1", "--json"]
    line = ["causalexempt", "recourse", "scenario1", people, *flags, "--export", sheet]
    monkeypatch.setattr(sys, "argv", list(map(str, line)))
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 0
    assert json.loads(capsys.readouterr().out)["costs"]["x2"] == 0.1
    assert pd.read_csv(sheet)["cost"].tolist() == pytest.approx([0.07, 0])

"""A model's gaps, proxies and people, against published values, closed forms and brute force."""

import itertools
import json
from importlib import import_module

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy.stats import norm

import causalexempt as ce
from tests.audits.test_confounded import COIN, TABLE, audit_of_rule
from tests.random_scms import audited, compiled, random_scm

PARTS = ["gap", "spurious", "explained", "unexplained"]
PUBLISHED = [(0.8, 0.45, 0.25, 0.1), (0.7, 0.45, 0.25, 0), (0.3, 0.3, 0, 0)]


def bundled(name, **options):
    model = import_module(f"causalexempt.models.{name}")
    return ce.audit(model.scm, critical=model.critical, **options)


@pytest.mark.parametrize(("method", "within"), [("exact", 1e-6), ("sampled", 0.002)])
@pytest.mark.parametrize(("row", "expected"), list(zip(TABLE, PUBLISHED, strict=True)))
def test_the_confounded_table(row, expected, method, within):
    found = audit_of_rule(row[0], method)
    assert found.gaps.loc[1, PARTS].tolist() == pytest.approx(expected, abs=within)
    assert found.verdict.startswith("No ") == (expected[-1] == 0)


def pay():
    region = pyro.sample("region", COIN)
    woman = pyro.sample("woman", dist.Bernoulli(0.2 + 0.4 * region))
    years = pyro.sample("years", dist.Normal(10 - 2 * woman + region, 3.0))
    grade = pyro.sample("grade", dist.Normal(0.5 * years - woman, 1.0))
    bonus = pyro.sample("bonus", dist.Normal(2 * grade - 3 * woman, 1.0))
    pyro.deterministic("pay", 900 * years + 2000 * grade + 100 * bonus + 500 * region - 700 * woman)


@pytest.fixture(scope="module")
def dollars():
    return ce.SCM(pay, protected="woman", output="pay")


def test_a_linear_model_in_dollars(dollars):
    found = ce.audit(dollars, critical="years", tol=0.05)
    # A year is worth 900 + 0.5 * 2200, and P(region) is 3/4 for women and 1/3 for men.
    spurious = (2000 + 500) * (3 / 4 - 1 / 3)
    row = found.gaps.loc[1]
    assert row[["explained", "unexplained", "lowered"]].tolist() == pytest.approx([-4000, -3200, 1])
    assert row.spurious == pytest.approx(spurious, abs=20)
    assert row.gap == pytest.approx(row[PARTS[1:]].sum())
    assert (found.threshold, row["size"]) == (None, pytest.approx(0.4))
    assert "3,200" in found.verdict
    assert "deciles" in " ".join(found.notes)
    assert json.loads(json.dumps(found.to_dict()))["gaps"][0]["group"] == {"woman": 1}


def test_its_proxies_and_people(dollars, tmp_path):
    found = ce.proxies(dollars, critical="years")
    shares = found.proxies.loc[1, "accounts_for"].to_dict()
    assert shares == pytest.approx({"region": 0, "grade": -2200, "bonus": -300, "(direct)": -700})
    assert "grade" in found.to_html()
    people = dollars.sample(40).set_axis([f"=P{at}" for at in range(40)])
    each = ce.affected(dollars, people, critical="years", export=tmp_path / "people.csv")
    assert each.change.tolist() == pytest.approx((-3200 * people.woman).tolist())
    assert each.lowered.tolist() == people.woman.tolist()
    assert each.twin_bonus.tolist() == pytest.approx((people.bonus + 5 * people.woman).tolist())
    assert pd.read_csv(tmp_path / "people.csv").row[0] == "'=P0"


def crossed(oracle, world, seeing):
    """The output when only the features in ``seeing`` see the person's group, and others 0."""
    factual, other = oracle.world(**world), oracle.world(**world | {"z": 0})
    return oracle.rule[
        tuple((factual if name in seeing else other)[name] for name in oracle.features)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_random_models_match_brute_force(seed):
    oracle = random_scm(seed)
    worlds = pd.DataFrame([world | {"weight": weight} for world, weight in oracle.worlds()])
    roots = worlds[list(oracle.roots)].to_dict("records")
    for seeing in ("", "x0", "x0 x1", "x0 x2", "x0 x1 x2"):
        worlds[f"y {seeing}"] = [crossed(oracle, world, seeing.split()) for world in roots]
    change = worlds["y"] - worlds["y x0"]
    terms = {
        "explained": worlds["y x0"] - worlds["y "],
        "unexplained": change,
        "raised": change > 0,
        "lowered": change < 0,
        "x1": (worlds["y x0 x1"] - worlds["y x0"] + worlds["y"] - worlds["y x0 x2"]) / 2,
    }

    def means(by):
        weighted = pd.DataFrame(terms).astype(float).mul(worlds.weight, axis=0)
        keys = [worlds[name] for name in by]
        return weighted.groupby(keys).sum().div(worlds.weight.groupby(keys).sum(), axis=0)

    scm, roles = compiled(seed), {"critical": "x0", "reference": 0}
    gaps, expected = audited(seed).gaps, means(["z"]).drop(0)
    for name in list(terms)[:4]:
        assert gaps[name].tolist() == pytest.approx(expected[name].tolist(), abs=1e-9)
    shares = ce.proxies(scm, **roles).proxies.accounts_for.unstack()
    assert shares.x1.tolist() == pytest.approx(expected.x1.tolist(), abs=1e-9)
    assert shares.sum(axis=1).tolist() == pytest.approx(gaps.unexplained.tolist(), abs=1e-9)
    people = means(["z", "x0", "x1"]).reset_index(names=["z", "x0", "seen"])
    each = ce.affected(scm, people[["z", "x0", "seen"]].rename(columns={"seen": "x1"}), **roles)
    assert each.change.tolist() == pytest.approx(people.unexplained.tolist(), abs=1e-9)
    assert each.raised.tolist() == pytest.approx(people.raised.tolist(), abs=1e-9)


def test_many_features_are_sampled_with_an_error_that_holds():
    shifts = np.linspace(0, 0.7, 8)

    def program():
        z = pyro.sample("z", COIN)
        parts = [
            pyro.sample(f"x{at}", dist.Normal(shift * z, 1.0)) for at, shift in enumerate(shifts)
        ]
        pyro.deterministic("y", sum(parts) > 1)

    found = ce.proxies(ce.SCM(program, protected="z", output="y"), critical=())
    orders, expected = np.array(list(itertools.permutations(range(8)))), np.zeros(8)
    chances = norm.sf((1 - np.pad(shifts[orders].cumsum(1), ((0, 0), (1, 0)))) / 8**0.5)
    np.add.at(expected, orders, np.diff(chances) / len(orders))
    frame = found.proxies.iloc[:8]
    assert not found.all_subsets
    assert frame.accounts_for.tolist() == pytest.approx(expected, abs=0.003)
    assert (
        (frame.accounts_for_lower <= expected) & (expected <= frame.accounts_for_upper)
    ).sum() > 5


def test_where_the_gap_and_the_bits_disagree_it_says_why():
    def corrected():
        gender, ability = pyro.sample("gender", COIN), pyro.sample("ability", COIN)
        pyro.deterministic("hired", pyro.deterministic("coding", gender + ability) - gender)

    def said(result):
        return " ".join(str(result).split())

    found = ce.audit(ce.SCM(corrected, protected="gender", output="hired"), critical="coding")
    assert "nobody's outcome depends on their group" in said(found)
    assert "reveals more of the group than those features" in said(bundled("canonical6"))
    assert "cancel on average. Of people with gender = 1, 50% miss" in bundled("canonical4").verdict
    one_way = bundled("canonical2")
    assert one_way.masked > 0
    assert "cancel" not in said(one_way)
    assert bundled("canonical3").verdict.startswith("No unexplained gap")


def test_a_posterior_has_each_groups_own_figure_and_names_tiny_ones():
    counts = [700, 300, 650, 350, 1]
    table = pd.DataFrame({"sex": [*"FFMM", "Other"], "hired": [0, 1, 0, 1, 1], "n": counts})
    posterior = ce.fit_graph([("sex", "hired")], table, protected="sex", output="hired", counts="n")
    found = ce.audit(posterior, critical=(), num_draws=200)
    row, reach = found.gaps.loc["M"], 1.96 * np.sqrt((0.3 * 0.7 + 0.35 * 0.65) / 1000)
    assert (found.reference, row["size"]) == ("F", 1000)
    assert row[["unexplained_lower", "unexplained_upper"]].tolist() == pytest.approx(
        [0.05 - reach, 0.05 + reach], abs=0.012
    )
    assert "only 1 with sex = Other" in found.verdict
    assert "from 2,001 people" in found.to_html()


def test_noise_in_a_fit_is_not_a_finding():
    table = pd.DataFrame(np.indices((2, 3, 2)).reshape(3, -1).T, columns=[*"zxy"]).assign(n=150)
    graph = [("z", "x"), ("z", "y"), ("x", "y")]
    posterior = ce.fit_graph(graph, table, protected="z", output="y", counts="n")
    found = ce.audit(posterior, critical="x", num_draws=40)
    assert found.interval("non_exempt")[0] > 0
    assert found.verdict.startswith("No unexplained gap")


def test_decisions_are_counted_as_named():
    def program():
        z = pyro.sample("z", COIN)
        table = torch.tensor([[0.2, 0.3, 0.5], [0.4, 0.4, 0.2]])
        pyro.sample("y", dist.Categorical(table[z.long()]))

    levels = {"y": ["no", "later", "yes"], "z": ["a", "b"]}
    scm = ce.SCM(program, protected="z", output="y", levels=levels, coupling={"y": "monotone"})
    unnamed = ce.audit(scm, critical=())
    assert unnamed.gaps.empty
    assert "favourable" in unnamed.notes[-1]
    named = ce.audit(scm, critical=(), favourable=["yes", "later"], reference="b")
    assert named.gaps.loc["a", "unexplained"] == pytest.approx(0.2)
    with pytest.raises(ce.CausalExemptError, match="no group 'c'"):
        ce.audit(scm, critical=(), reference="c")


def test_someone_whom_the_model_cannot_produce():
    scm = import_module("causalexempt.models.canonical2").scm
    with pytest.raises(ce.CausalExemptError, match=r"Row 1 is impossible.*'aptitude'"):
        ce.affected(scm, {"gender": [1, 0], "aptitude": [2, 2]}, critical="coding")


def test_a_table_in_which_the_confounder_fixes_the_group():
    table = pd.DataFrame({"w": [0, 0, 1, 1], "z": [*"aabb"], "y": [0, 1] * 2, "n": [60, 40] * 2})
    graph = [("w", "z"), ("w", "y"), ("z", "y")]
    with pytest.raises(ce.CausalExemptError, match="nobody has a twin"):
        ce.audit(ce.fit_graph(graph, table, protected="z", output="y", counts="n"), critical=())

"""Who is affected, the bits, masked bias, and how they move with the assumptions."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy, norm

import causalexempt as ce
from causalexempt.trained.twins.bits import decision_entropy, second_split
from tests.random_scms import TableSCM
from tests.trained.people import Recorder, audit, pay, staff


def with_one_critical_latent(seed, groups):
    """Two critical features share v. A third feature has u and w, and all three see z."""
    rng = np.random.default_rng([seed, groups])
    sizes = {"z": groups, "v": 4, "u": 2, "w": 2}
    roots = {name: rng.dirichlet(np.full(size, 4.0)) for name, size in sizes.items()}
    features = {name: (["z", "v"], rng.integers(2, size=(groups, 4))) for name in ("a", "b")}
    features["c"] = ["z", "u", "w"], rng.integers(3, size=(groups, 2, 2))
    return TableSCM(roots, features, rng.integers(2 + seed % 2, size=(2, 2, 3)))


def two_split_form(model):
    groups = range(len(model.roots["z"]))
    worlds, weights = map(np.array, zip(*model.worlds(), strict=True))
    held = [2 * world["a"] + world["b"] for world in worlds]
    p_zx = np.zeros((len(groups), 4))
    np.add.at(p_zx, ([world["z"] for world in worlds], held), weights)
    twins = [[model.world(z=z, v=w["v"], u=w["u"], w=w["w"]) for z in groups] for w in worlds]
    changed = np.array([[twin["y"] for twin in row] for row in twins])
    kept = [
        [model.rule[w["a"], w["b"], t["c"]] for t in row]
        for w, row in zip(worlds, twins, strict=True)
    ]
    chances = p_zx[:, held] / p_zx[:, held].sum(axis=0)
    first = decision_entropy(np.array(kept), chances.T, weights)
    return first, second_split(changed, weights, p_zx, 1e-7)[1]


def over_all_splits(model):
    """Definition 7, from the table of every world."""
    names = ["z", "v", "u", "w", "a", "b", "y"]
    joint = np.zeros((len(model.roots["z"]), 4, 2, 2, 2, 2, 3))
    for world, weight in model.worlds():
        joint[tuple(map(world.get, names))] = weight
    return ce.non_exempt_bias(joint, protected=0, latents=[1, 2, 3], critical=[4, 5], output=6)


@pytest.mark.parametrize("groups", [2, 3])
def test_two_splits_give_the_least_of_all(groups):
    winners = set()
    for seed in range(20):
        model = with_one_critical_latent(seed, groups)
        splits = two_split_form(model)
        assert min(splits) == pytest.approx(over_all_splits(model).value, abs=2e-6)
        winners |= {int(np.argmin(splits))} if abs(np.subtract(*splits)) > 1e-3 else set()
    assert winners == {0, 1}


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.5, 0.3, 0.2)])
def test_the_bits_of_real_rows_are_those_of_the_model_that_made_them(shares):
    """One uniform latent decides each feature, so twins keep their ranks."""
    steps = np.arange(10)
    rises = np.arange(len(shares))[:, None]
    roots = {"z": np.array(shares), "v": np.full(10, 0.1), "u": np.full(10, 0.1)}
    features = {
        "a": (["z", "v"], 1 * (steps < 3 + 2 * rises)),
        "c": (["z", "u"], 1 * (steps < 2 + 3 * rises)),
    }
    scm = TableSCM(roots, features, np.array([[0, 1], [1, 1]])).scm()
    exact = ce.audit(scm, critical="a", reference=0)
    people = scm.sample(6000)[["z", "a", "c"]]
    found = ce.audit_model(
        lambda x: x["a"] | x["c"], people, protected="z", critical="a", reference=0
    )
    for name in ("total", "visible", "non_exempt", "flip_rate", "cci", "path_specific"):
        low, high = found.interval(name, 0.999)
        assert low < getattr(exact, name) < high < low + 0.25, name
    assert found.draws["total"].mean() == pytest.approx(found.total)
    assert found.probability_above(exact.non_exempt / 2) == 1


def test_with_confounders_the_group_is_drawn_apart_from_them():
    rng = np.random.default_rng(0)
    old = rng.random(4000) < 0.5
    people = staff(4000).assign(old=old, sex=np.where(rng.random(4000) < 0.1 + 0.8 * old, "F", "M"))
    found = audit(lambda x: (x["sex"] == "F") & x["old"], people, confounders="old", tol=None)
    # Half are old, and their decision then tells all of a fair bit.
    assert [found.total, found.non_exempt] == pytest.approx([0.5, 0.5], abs=0.04)
    assert found.visible == pytest.approx(entropy([1, 3], base=2) - 0.5, abs=0.04)


@pytest.mark.parametrize("through", ["sex", "spread"])
def test_masked_bias_is_a_finding(through):
    rng = np.random.default_rng(1)
    people = staff(2000).assign(keen=rng.integers(2, size=2000)).drop(columns="golf")
    people["spread"] = rng.normal(0, np.where(people["sex"] == "F", 2, 1))
    models = {
        "sex": lambda x: (x["sex"] == "F") != x["keen"],
        "spread": lambda x: np.where(x["keen"], x["spread"] > 1, x["spread"] > -1),
    }
    each_way = {"sex": 0.5, "spread": (norm.cdf(1) - norm.cdf(0.5)) / 2}[through]
    found = audit(models[through], people, tol=0.03)
    assert found.verdict.startswith("Non-exempt bias found")
    assert {"sex": "through the use of sex itself.", "spread": "through spread."}[
        through
    ] in found.verdict
    assert found.gaps.loc["F", ["raised", "lowered"]].tolist() == pytest.approx(
        [each_way] * 2, abs=0.035
    )
    assert found.non_exempt == pytest.approx(2 * each_way, abs=0.05)
    assert found.interval("non_exempt")[0] > 0


def test_a_difference_that_the_model_does_not_use_is_no_masked_bias():
    """The groups differ between two clubs, and the model asks only about a third."""
    verdicts = []
    for seed in range(6):
        people = staff(seed=seed)
        is_chess = np.random.default_rng([seed, 1]).random(1200) < 0.3
        people["club"] = np.where(is_chess, "chess", people.pop("golf").map({0: "yoga", 1: "golf"}))
        verdicts.append(audit(lambda x: x["club"] == "chess", people, num_draws=4).verdict)
    assert not any(verdict.startswith("Non-exempt bias found") for verdict in verdicts)


@pytest.fixture(scope="module")
def audited():
    people = staff().rename(index="e{}".format)
    model = Recorder(pay)
    return people, model, audit(model, people)


def test_who_is_affected(audited, tmp_path):
    people, model, found = audited
    calls = len(model.rows)
    each = found.affected(export=tmp_path / "each.csv")
    assert len(model.rows) == calls == found.calls
    assert each[list(people)].equals(people)
    assert each["outcome"].equals(pay(people))
    assert each["change"].sum() == pytest.approx(found.gaps.loc["F", "people"])
    assert each["lowered"][people["sex"] == "F"].mean() == pytest.approx(
        found.gaps.loc["F", "lowered"]
    )
    # Of women who play no golf, (0.8 - 0.2) / 0.8 would as men.
    losing = (people["sex"] == "F") & (people["golf"] == 0)
    assert each["lowered"][losing].mean() == pytest.approx(0.75, abs=0.05)
    assert not each.loc[~losing, ["change", "raised", "lowered"]].any(axis=None)
    assert (each["twin_sex"] == "M").all()
    assert 2 * (each["golf"] - each["twin_golf"]).sum() == pytest.approx(
        each["change"].sum(), abs=4
    )
    assert pd.read_csv(tmp_path / "each.csv")["row"].tolist() == people.index.tolist()


def test_some_of_the_people_and_other_people(audited):
    people, _, found = audited
    pd.testing.assert_frame_equal(found.affected(people[::-7]), found.affected()[::-7])
    strangers = pd.DataFrame([*product("FM", [0, 7], [0, 1])] * 30, columns=list(people))
    each = found.affected(strangers).groupby(["sex", "golf"])["change"].mean()
    assert each.tolist() == pytest.approx([-1.5, 0, 0, 0], abs=0.15)
    with pytest.raises(ce.CausalExemptError, match="row 0 is in none of the audited groups"):
        found.affected(strangers.assign(sex="X"))


@pytest.mark.parametrize(
    "index", [np.zeros(300, int), pd.MultiIndex.from_product([range(150), [*"ab"]])]
)
def test_the_tables_labels_may_be_any(index):
    people = staff(300).assign(one=1, perks=lambda x: x["golf"] * x["grade"])
    options = {"derived": {"perks": lambda x: x["golf"] * x["grade"]}, "num_draws": 1}
    found = audit(pay, people.set_axis(index), **options)
    assert found.affected().equals(audit(pay, people, **options).affected().set_axis(index))
    assert found.affected(people[:2]).index.tolist() == [0, 1]


def test_less_stable_twins_flip_more_and_leave_the_gap(audited):
    people, _, _ = audited
    found = audit(lambda x: x["golf"], people, tol=0.03)
    loosened = found.sensitivity(stability=[1, 0.5, 0])
    points = loosened.to_frame()
    # Strangers differ with the chance 0.8 * 0.8 + 0.2 * 0.2.
    assert points["flip_rate"].tolist() == pytest.approx([0.6, 0.64, 0.68], abs=0.035)
    assert points["flip_rate"].is_monotonic_increasing
    assert (points["unexplained"] == found.gaps.loc["F", "unexplained"]).all()
    assert loosened.robustness == found.gaps.loc["F", "robustness"]
    assert "qualification" in loosened.to_html()


@pytest.mark.parametrize("kind", ["number", "labels"])
def test_the_tipping_point_is_the_hidden_cause_that_made_the_gap(kind):
    """The group lowers only the grade. Drive raises the grade and the other feature."""
    rng = np.random.default_rng(2)
    people = staff(6000)[["sex"]]
    drive = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 6000).T
    people["grade"] = drive[0] - (people["sex"] == "F")
    people["other"] = drive[1]
    scores = None
    if kind == "labels":
        names = [*"dbfaec"]
        people["other"] = pd.qcut(drive[1], 6, labels=names).astype(str)
        scores = {name: at for at, name in enumerate(names)}
    found = audit(lambda x: x["other"].map(scores or float), people, tol=0.3, num_draws=4)
    tied = found.sensitivity(hidden=("other", "grade"), correlations=[0.3, 0.7])
    assert found.gaps.loc["F", "unexplained_lower"] > 0
    assert tied.tipping_point == pytest.approx(0.5, abs=0.06)
    assert ("no order" in " ".join(tied.notes)) == (kind == "labels")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": ("sex", "golf"), "correlations": [0.5]}, "'sex' is protected"),
        ({"hidden": ("grade", "glof"), "correlations": [0.5]}, "Did you mean 'golf'"),
        ({"hidden": ("grade", "golf")}, "correlations"),
        ({"stability": [2]}, "from 0 to 1"),
    ],
)
def test_bad_assumptions(audited, options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        audited[2].sensitivity(**options)


def test_a_difference_that_cannot_turn_a_change_leaves_its_share_sure():
    # Every woman loses 5, and luck, which has nothing to do with sex, moves nobody by over 1.
    people = staff(400).assign(luck=np.random.default_rng(1).random(400))
    found = audit(lambda x: x["luck"] - 5 * (x["sex"] == "F"), people, features=["sex", "luck"])
    assert found.interval("raised")[1] < 0.05

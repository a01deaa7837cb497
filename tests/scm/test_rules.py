"""Replacing mechanisms, against programs that are rewritten by hand and closed forms."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy.stats import norm

import causalexempt as ce
from tests.random_scms import compiled, random_scm


def lending(form):
    """``luck`` comes after ``lent``, and does not depend on it."""

    def person():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        score = pyro.sample("score", dist.Normal(z, 1.0))
        lent = pyro.deterministic("lent", 1.0 * (score > 0.5), event_dim=0)
        luck = pyro.sample("luck", dist.Normal(0.0, 1.0))
        if form == "numpy":
            luck = torch.from_numpy(np.asarray(luck.numpy() * 1))
        pyro.sample("later", dist.Normal(score + 2 * lent + luck, 0.5))

    def plated():
        with pyro.plate("people", 8):
            person()

    roles = {"protected": "z", "output": "lent", "levels": {"z": ["F", "M"]}}
    if form == "plate":
        return ce.SCM(plated, plate="people", **roles)
    return ce.SCM(person, **roles)


@pytest.fixture(scope="module")
def scm():
    return lending("compiled")


@pytest.mark.parametrize("form", ["compiled", "plate", "numpy"])
def test_rules_read_the_changed_world_of_the_same_people(form):
    scm = lending(form)
    assert (scm.fallback is not None) == (form == "numpy")
    policy = {
        "lent": lambda score, luck: score + luck > 1,
        "score": lambda score, z: score + (z == "F"),
    }
    old = scm.sample(64)
    new = scm.do(policy).do({"score": lambda x: 2 * x}).sample(64)
    score = 2 * (old.score + (old.z == "F"))
    lent = 1.0 * (score + old.luck > 1)
    assert list(new.score) == pytest.approx(list(score))
    assert list(new.later) == pytest.approx(
        list(old.later + score - old.score + 2 * (lent - old.lent))
    )
    drawn = scm.do({"score": dist.Uniform(2.0, 3.0), "z": "M"}).sample(64)
    assert set(drawn) == set(old)
    assert drawn.score.between(2, 3).all()
    assert list(drawn.later - drawn.score - 2) == pytest.approx(
        list(old.later - old.score - 2 * old.lent)
    )


@pytest.mark.parametrize("seed", range(2, 4))
def test_the_audit_of_a_policy_is_that_of_the_program_rewritten(seed):
    tables = random_scm(seed)
    rng = np.random.default_rng(seed)
    parents, old = tables.features["x1"]
    recode = rng.permutation(3)
    fresh = rng.integers(0, 3, (len(tables.roots["z"]), 2))
    by_hand = replace(
        tables,
        roots=tables.roots | {"u1": np.array([0.25, 0.75]), "u2": tables.roots["u2"][::-1].copy()},
        features=tables.features | {"x1": (parents, recode[old]), "x2": (["z", "u2"], fresh)},
    )
    changed = compiled(seed).do(
        {
            "u1": dist.Bernoulli(0.75),
            "u2": lambda u2: 1 - u2,
            "x1": lambda x1: recode[x1],
            "x2": lambda z, u2: fresh[z, u2],
        }
    )
    found, expected = (
        ce.audit(scm, critical="x0", reference=0) for scm in (changed, by_hand.scm())
    )
    assert found.non_exempt == pytest.approx(min(by_hand.splits(["x0"]).values()), abs=1e-5)
    for name in ("total", "visible", "flip_rate"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-9)
    assert list(found.gaps.unexplained) == pytest.approx(list(expected.gaps.unexplained))


def test_effects_of_rules_and_distributions(scm):
    lowered = ce.effect(scm, outcome="later", do={"lent": lambda score: score > -0.5})
    assert lowered.value == pytest.approx(norm.cdf(1.5) - norm.cdf(-0.5), abs=2e-3)
    arms = {"do": {"u1": dist.Bernoulli(0.9)}, "baseline": {"u1": dist.Bernoulli(0.2)}}
    assert ce.effect(compiled(1), outcome="u1", **arms).value == pytest.approx(0.7)


def test_counterfactuals_of_a_changed_model(scm):
    changed = scm.do({"score": lambda score, z: 3 * score + (z == "F")})
    person = {"z": "F", "score": 0.4, "luck": 0.0, "later": 1.0}
    [twin] = changed.counterfactual(person, do={"z": "M"}).itertuples()
    assert (twin.score, twin.later) == pytest.approx((2.4, 5.0))


def test_a_fitted_graph_with_a_predictor(scm, tmp_path):
    table = scm.sample(150)[["z", "score", "luck"]].eval("luck = luck * 100 // 10")
    graph = [("z", "score"), ("z", "luck")]
    posterior = ce.fit_graph(graph, table, protected="z", mechanisms="linear")
    posterior = posterior.with_predictor(lambda x: 2 * x["score"], features="score")
    changed = posterior.do({"score": lambda luck, z: luck + (z == "M")})
    gap = ce.effect(
        changed, outcome="prediction", do={"z": "M"}, baseline={"z": "F"}, hold="luck", num_draws=20
    )
    assert gap.interval() == pytest.approx((2, 2))
    # The table has whole numbers, and those are what a list of values is matched with.
    doubled = {"outcome": "luck", "do": {"luck": lambda luck: 2 * luck}, "num_draws": 8}
    among = ce.effect(posterior, **doubled, given={"luck": [4, 5]})
    assert among.value == pytest.approx(4.5, abs=0.05)
    assert changed.check().verdict == posterior.check().verdict != "rejected"
    with pytest.raises(ce.CausalExemptError, match="cannot be fitted through"):
        ce.fit(changed.scm, table)
    with pytest.raises(ce.CausalExemptError, match="before do"):
        changed.save(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    ("do", "cause"),
    [
        ({"score": lambda later: later}, "cycle: score -> .*later -> score"),
        ({"lent": lambda score, age: score}, "no site 'age'"),
        ({"lent": lambda scor: scor}, "Did you mean 'score'"),
        ({"lent": lambda z: z == "W"}, "has no level 'W'"),
        ({"lent": lambda score: np.stack([score, score], 1)}, "'lent' must give each person 1"),
        ({"lent": lambda score: score[:3]}, "'lent' gives the shape"),
        ({"lent": lambda score: score * np.nan}, "none may be missing"),
        ({"lent": lambda score: score >= np.median(score)}, "when they are alone"),
        ({"z": dist.Normal(0.0, 1.0)}, "distribution for 'z' does not suit"),
        ({"lent": dist.Normal(torch.zeros(2), 1.0)}, "distribution for 'lent' must give"),
    ],
)
def test_bad_rules(scm, do, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        scm.do(do)


def test_a_rule_compares_labels_by_their_levels():
    def program():
        pyro.sample("last grade", dist.Categorical(torch.tensor([0.5, 0.3, 0.2])))
        pyro.sample("hired", dist.Bernoulli(0.0))

    levels = {"last grade": ["low", "mid", "high"]}
    scm = ce.SCM(program, output="hired", threshold=0, levels=levels)
    for rule, share in [
        (lambda last_grade: last_grade >= "mid", 0.5),
        (lambda last_grade: last_grade < "high", 0.8),
        (lambda last_grade: last_grade == 1, 0.3),
        (lambda last_grade: last_grade != np.where(last_grade == "low", "low", "other"), 0.5),
    ]:
        assert ce.effect(scm, outcome="hired", do={"hired": rule}).value == pytest.approx(share)
    with pytest.raises(ce.CausalExemptError, match="no site 'decision'"):
        scm.do({"hired": lambda decision: decision})
    arms = {"do": {"hired": 1}, "baseline": {"hired": 0}}
    with pytest.raises(ce.CausalExemptError, match="no label 'mdi'"):
        ce.causation(scm, outcome="last grade", favourable=["high", "mdi"], **arms)


def test_a_path_for_one_person(scm):
    person = {"z": "F", "score": 0.0, "luck": 0.0, "later": 1.0}
    [twin] = scm.counterfactual(person, do={"z": "M"}, through="lent").itertuples()
    assert (twin.z, twin.score, twin.lent, twin.later) == ("F", 0, 1, pytest.approx(3))


def test_evidence_that_is_a_test(scm):
    known = {"z": "F", "score": lambda score: score > 1}
    scored = scm.with_predictor(lambda x: 2 * x["score"], features="score")
    for model, observed in [(scm, known), (scored, {"z": "F", "prediction": lambda p: p > 2})]:
        twins = model.counterfactual(observed, do={"z": "M"}, num_samples=4096)
        assert twins.score @ twins._weight == pytest.approx(1 + norm.pdf(1) / norm.sf(1), abs=0.01)
    rare = scm.counterfactual({"score": lambda x: x > 3.5}, do={"luck": 0}, num_samples=8)
    assert (rare.score > 3.5).all()
    assert rare._weight.sum() == pytest.approx(1)
    with pytest.raises(ce.CausalExemptError, match=r"impossible.*'score'"):
        scm.counterfactual({"score": lambda score: score > 50}, do={"z": "M"})
    tables = random_scm(1)
    twins = compiled(1).counterfactual({"u0": lambda u0: u0 > 0}, do={"z": 0})
    assert twins._weight[twins.u0 == 2].sum() == pytest.approx(
        tables.roots["u0"][2] / tables.roots["u0"][1:].sum()
    )

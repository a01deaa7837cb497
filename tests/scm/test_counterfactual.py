import numpy as np
import pandas as pd
import polars as pl
import pyro
import pyro.distributions as dist
import pytest
import torch
from causalexempt.models import canonical6, scenario2
from chirho.counterfactual.handlers import MultiWorldCounterfactual
from chirho.indexed.ops import IndexSet, gather
from chirho.interventional.handlers import do
from scipy.stats import chi2, lognorm, norm, truncnorm

import causalexempt as ce
from causalexempt.scm.api import model_of
from causalexempt.scm.counterfactuals.particles import infer_noise
from causalexempt.scm.structure.abduction import plan_abduction

NORMAL = dist.Normal(0.0, 1.0)


def mean(frame, values):
    return float(frame["_weight"] @ values)


def linear():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    k = pyro.sample("k", NORMAL)
    a = pyro.deterministic("a", 2 * z + k + 0.5 * pyro.sample("noise", NORMAL))
    b = pyro.sample("b", dist.Normal(a - z + k, 1.0))
    pyro.deterministic("y", a + 3 * b)


LINEAR = ce.SCM(linear, protected="z", output="y", threshold=0)


def simple(mechanism):
    def program():
        z, u = pyro.sample("z", dist.Bernoulli(0.5)), pyro.sample("u", NORMAL)
        pyro.deterministic("x", mechanism(z + u))

    return ce.SCM(program, protected="z", output="x")


def test_an_invertible_model_is_exact():
    people = LINEAR.sample(50)
    twins = LINEAR.counterfactual(people[["z", "k", "a", "y"]], do={"z": 1})
    assert twins.attrs["method"] == "exact"
    assert (twins["_row"].tolist(), set(twins["_weight"])) == (list(range(50)), {1})
    np.testing.assert_allclose(twins["y"], people["y"] + 5 * (1 - people["z"]), atol=1e-9)
    np.testing.assert_allclose(twins["noise"], people["noise"], atol=1e-9)


def test_hold_blocks_a_path_and_a_series_sets_each_person():
    people = LINEAR.sample(20)
    twins = LINEAR.counterfactual(people, do={"z": 1 - people["z"]}, hold="a")
    assert twins["a"].tolist() == people["a"].tolist()
    np.testing.assert_allclose(twins["y"], people["y"] - 3 * (1 - 2 * people["z"]), atol=1e-9)


def test_partial_evidence_matches_the_gaussian_posterior():
    twins = LINEAR.counterfactual({"z": 0, "a": 1.0, "b": 2.5}, do={"a": 0.0})
    # k is seen through a with variance 1/4, and through b - a with variance 1.
    centre, variance = (4 * 1.0 + 1.5) / 6, 1 / 6
    assert twins.attrs["method"] == "weighted"
    assert mean(twins, twins["k"]) == pytest.approx(centre, abs=0.01)
    assert mean(twins, (twins["k"] - centre) ** 2) == pytest.approx(variance, abs=0.01)
    np.testing.assert_allclose(twins["b"], 1.5)


def test_an_unobserved_group_is_inferred():
    twins = LINEAR.counterfactual({"a": 1.8}, do={})
    odds = norm.pdf(1.8, 2, 1.25**0.5) / norm.pdf(1.8, 0, 1.25**0.5)
    assert mean(twins, twins["z"]) == pytest.approx(odds / (1 + odds), abs=0.01)


def test_thresholded_evidence():
    twins = LINEAR.counterfactual({"z": 0, "decision": 0}, do={"z": 1})
    spread = np.sqrt(7**2 + 2**2 + 3**2)
    assert mean(twins, twins["decision"]) == pytest.approx(2 * norm.cdf(5 / spread) - 1, abs=0.03)


def test_mixed_latents_are_solved_together():
    mixing = torch.tensor([[1.0, 1.0], [1.0, -2.0]])

    def program():
        z, u = (
            pyro.sample("z", dist.Bernoulli(0.5)),
            pyro.sample("u", NORMAL.expand([2]).to_event(1)),
        )
        pyro.deterministic("x", mixing @ u * (1 + z))

    twin = ce.SCM(program, protected="z").counterfactual({"z": 0, "x": [3, 0]}, do={"z": 1})
    assert twin.iloc[0, 3:].tolist() == pytest.approx([2, 1, 6, 0], abs=1e-9)


@pytest.mark.parametrize("curve", [torch.positive, torch.exp, torch.square])
def test_columns_that_share_their_noise_are_solved_beside_one_that_does_not(curve):
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        u, v, w = (pyro.sample(name, NORMAL) for name in "uvw")
        pyro.deterministic("total", u + v + z)
        pyro.deterministic("lone", curve(w))
        pyro.deterministic("difference", u - 2 * v)

    structure = model_of(ce.SCM(program, protected="z")).structure
    person = {"z": 1.0, "total": 2.0, "lone": 0.25, "difference": -0.5}
    columns = [(name, 0) for name in person]
    plan = plan_abduction(structure, columns[1:], structure.latents, columns[:1])
    evidence = {name: np.array([value]) for name, value in person.items()}
    noise, weights = structure.condition(evidence, np.zeros((4, 1)), plan)
    assert [noise[1], noise[2], curve(torch.tensor(noise[3]))] == pytest.approx([0.5, 0.5, 0.25])
    laws = {torch.positive: norm(), torch.exp: lognorm(1), torch.square: chi2(1)}
    assert weights["lone"] == pytest.approx(laws[curve].logpdf(0.25), abs=1e-6)
    # The map from (u, v) has a determinant of -3.
    assert weights["difference"] == pytest.approx(2 * norm.logpdf(0.5) - np.log(3), abs=1e-6)


def test_one_component_of_a_multivariate_normal():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.MultivariateNormal(z.expand(2), torch.tensor([[1, 0.6], [0.6, 1]])))

    twins = ce.SCM(program, protected="z").counterfactual({"z": 0, "x[1]": 2}, do={"z": 1})
    np.testing.assert_allclose(twins["x[1]"], 3)
    assert mean(twins, twins["x[0]"]) == pytest.approx(1 + 0.6 * 2, abs=0.02)


def test_the_jacobian_weighs_the_groups():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.deterministic("x", ((1 + 2 * z) * pyro.sample("u", NORMAL)).exp())

    twins = ce.SCM(program, protected="z").counterfactual({"x": 2.0}, do={})
    odds = norm.pdf(np.log(2), 0, 3) / norm.pdf(np.log(2))
    assert mean(twins, twins["z"]) == pytest.approx(odds / (1 + odds), abs=0.003)


def test_both_roots_of_a_square_count():
    twins = simple(torch.square).counterfactual({"z": 1, "x": 4.0}, do={"z": 0})
    odds = norm.pdf(3) / norm.pdf(1)
    assert set(twins["x"].round(6)) == {1, 9}
    assert mean(twins, twins["x"] > 5) == pytest.approx(odds / (1 + odds), abs=0.003)


def test_a_clipped_value_is_a_range_of_noise_and_the_rest_a_point():
    people = pd.DataFrame({"z": 0, "x": [0.0, 0.7]})
    twins = simple(torch.relu).counterfactual(people, do={"z": 1})
    clipped, free = (twins[twins["_row"] == row] for row in (0, 1))
    assert mean(clipped, clipped["x"] > 0) == pytest.approx(2 * norm.cdf(1) - 1, abs=0.01)
    np.testing.assert_allclose(free["x"], 1.7)


def test_a_value_far_out_is_a_point_unless_it_is_a_cap():
    free = simple(torch.relu).counterfactual({"z": 0, "x": 4.0}, do={"z": 1})
    np.testing.assert_allclose(free["x"], 5)
    capped = simple(lambda x: x.clamp(max=2.5)).counterfactual({"z": 0, "x": 2.5}, do={})
    assert mean(capped, capped["u"]) == pytest.approx(norm.pdf(2.5) / norm.sf(2.5), abs=0.05)


def test_redundant_evidence_pins_a_discrete_latent():
    people = scenario2.scm.sample(10)
    twins = scenario2.scm.counterfactual(people[["x1", "x2", "x3", "x4"]], do={}, num_samples=256)
    for name in ("z", "u1", "y"):
        assert (twins[name].to_numpy() == people[name].to_numpy()[twins["_row"]]).all()


def test_many_independent_observations_do_not_starve_the_draws():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        for i in range(20):
            pyro.deterministic(f"x{i}", z + pyro.sample(f"u{i}", NORMAL) > 0)

    person = {"z": 0} | {f"x{i}": False for i in range(20)}
    twins = ce.SCM(program, protected="z").counterfactual(person, do={"z": 1})
    shares = [mean(twins, twins[f"x{i}"]) for i in range(20)]
    assert shares == pytest.approx([2 * norm.cdf(1) - 1] * 20, abs=0.03)


def departments():
    sex = pyro.sample("sex", dist.Bernoulli(0.5))
    table = torch.tensor([[0.5, 0.3, 0.2], [0.2, 0.2, 0.6]])
    dept = pyro.sample("dept", dist.Categorical(table[sex.long()]))
    admitted = pyro.sample("admitted", dist.Bernoulli(torch.tensor([0.8, 0.4, 0.2])[dept]))
    pyro.deterministic("happy", admitted > 0)


LEVELS = {"sex": ["F", "M"], "dept": ["art", "law", "maths"]}


def test_a_discrete_model_matches_enumeration_by_hand():
    scm = ce.SCM(departments, protected="sex", levels=LEVELS, coupling={"dept": "monotone"})
    twins = scm.counterfactual({"sex": "F", "dept": "art", "happy": True}, do={"sex": "M"})
    # Her rank is in (0, 0.5), which men's cuts at 0.2 and 0.4 share out 2 : 2 : 1. She is among
    # the top 80% for admission, so she stays in with chance 1, 1/2 and 1/4.
    expected = {
        ("art", 1): 0.4,
        ("law", 1): 0.2,
        ("law", 0): 0.2,
        ("maths", 1): 0.05,
        ("maths", 0): 0.15,
    }
    assert twins.set_index(["dept", "admitted"])["_weight"].to_dict() == pytest.approx(expected)
    assert twins.attrs["method"] == "exact"
    assert (twins["happy"].dtype, twins["admitted"].dtype, set(twins["sex"])) == (bool, int, {"M"})


def test_the_gumbel_coupling_moves_people_only_to_levels_that_gained_on_theirs():
    scm = ce.SCM(departments, protected="sex", levels=LEVELS, coupling="gumbel")
    twins = scm.counterfactual({"sex": "F", "dept": "law"}, do={"sex": "M"})
    stays = 1 / (0.5 / 0.3 + 1 + 0.6 / 0.2) / 0.3
    assert set(twins["dept"]) == {"law", "maths"}
    assert mean(twins, twins["dept"] == "law") == pytest.approx(stays, abs=0.01)


@pytest.mark.parametrize("scm", [LINEAR, canonical6.scm, scenario2.scm])
def test_an_empty_intervention_returns_each_person_unchanged(scm):
    people = scm.sample(30)
    same = scm.counterfactual(pl.DataFrame(people.to_dict("list")), do={})
    pd.testing.assert_frame_equal(same.drop(columns=["_row", "_weight"]), people, check_exact=True)


def test_chirho_agrees():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        u, v = pyro.sample("u", NORMAL), pyro.sample("v", dist.Gamma(2.0, 1.0))
        x = pyro.deterministic("x", (z + u).tanh() * v, event_dim=0)
        return pyro.deterministic("y", x**2 + z * v, event_dim=0)

    scm = ce.SCM(program, protected="z", output="y")
    people = scm.do({"z": 0}).sample(40)
    noise = {name: torch.tensor(people[name].to_numpy(float)) for name in ("z", "u", "v")}
    with MultiWorldCounterfactual(first_available_dim=-2), pyro.plate("people", 40):
        with do(actions={"z": torch.tensor(1.0).double()}), pyro.condition(data=noise):
            both = program()
        theirs = gather(both, IndexSet(z={1})).ravel()
    ours = scm.counterfactual(people[["z", "v", "x"]], do={"z": 1})
    assert (ours["y"] - people["y"]).abs().min() > 0
    np.testing.assert_allclose(ours["y"], theirs, atol=1e-6)


def test_someone_for_whom_few_draws_count_gets_more():
    # Given k, y is normal with the mean 7k and the variance 13. Only 1% pass at k = -1.2.
    people = pd.DataFrame({"z": 0, "k": [-1.2, 0.0], "decision": 1})
    twins = LINEAR.counterfactual(people, do={})
    assert twins.attrs["effective_draws"] > 100
    for row, centre in enumerate(7 * people["k"]):
        rows = twins[twins["_row"] == row]
        passed = truncnorm(-centre / 13**0.5, np.inf, centre, 13**0.5)
        assert rows["_weight"].sum() == pytest.approx(1)
        assert mean(rows, rows["y"]) == pytest.approx(passed.mean(), rel=0.15)


def test_few_draws_are_warned_of_at_the_limit_on_work():
    with pytest.warns(ce.CausalExemptWarning, match="Few draws count"):
        LINEAR.counterfactual({"z": 0, "k": -1.5, "decision": 1}, do={}, num_samples=8192)


def test_abduction_leaves_the_callers_values_alone():
    values = {"z": np.array([[np.nan], [1.0]]), "a": np.array([[1.8], [0.4]])}
    infer_noise(model_of(LINEAR), values, np.arange(2), 1, np.random.default_rng(0))
    np.testing.assert_array_equal(values["z"], [[np.nan], [1.0]])


@pytest.mark.parametrize(
    ("scm", "people", "cause"),
    [
        (canonical6.scm, {"gender": [0, 0], "coding": [1, 2]}, "Row 1 is impossible.*'coding'"),
        (simple(torch.exp), {"z": [0, 0, 0], "x": [1, 2, -1.0]}, "Row 2 is impossible.*'x'"),
        (LINEAR, {"z": [0], "k": [0], "noise": [0], "a": [1.0]}, "Row 0 is impossible.*'a'"),
        (LINEAR, {"y": [1.0], "decision": [0]}, "Row 0 is impossible.*'decision'"),
        (LINEAR, {"z": [0, 1, 2]}, "Row 2: Site 'z' cannot be 2"),
        (LINEAR, {"nois": [0]}, "Did you mean 'noise'"),
        (simple(lambda x: (9 * x).sin()), {"x": [0.3]}, "'x' cannot be inverted"),
    ],
)
def test_bad_evidence(scm, people, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        scm.counterfactual(pd.DataFrame(people), do={})


def two_noises(mechanism):
    def program():
        z, e = pyro.sample("z", dist.Bernoulli(0.5)), pyro.sample("e", dist.Bernoulli(0.5))
        u, v = pyro.sample("u", NORMAL), pyro.sample("v", dist.Normal(0.0, 2.0))
        pyro.deterministic("x", mechanism(e, u, v) + z)

    return ce.SCM(program, protected="z", output="x")


def test_evidence_on_a_switch_may_come_from_either_branch():
    scm = two_noises(lambda e, u, v: torch.where(e > 0, u, v))
    twins = scm.counterfactual({"z": 0, "x": 0.3}, do={"z": 1})
    odds = norm.pdf(0.3) / norm.pdf(0.3, scale=2)
    assert mean(twins, twins["e"]) == pytest.approx(odds / (1 + odds), abs=0.005)
    for e, site in enumerate("vu"):
        twins = scm.counterfactual({"z": 0, "e": e, "x": 0.3}, do={"z": 1})
        np.testing.assert_allclose(twins[[site, "x"]], np.tile([0.3, 1.3], (len(twins), 1)))


def test_evidence_on_a_maximum_may_come_from_either_argument():
    scm = two_noises(lambda e, u, v: torch.maximum(u, v))
    twins = scm.counterfactual({"z": 0, "x": 0.3}, do={}, num_samples=2048)
    odds = norm.pdf(0.3) * norm.cdf(0.3, scale=2) / (norm.pdf(0.3, scale=2) * norm.cdf(0.3))
    assert mean(twins, twins["u"] > twins["v"]) == pytest.approx(odds / (1 + odds), abs=0.015)


def test_evidence_at_a_persons_own_cap_is_censored():
    scm = two_noises(lambda e, u, v: torch.minimum(u, v))
    people = pd.DataFrame({"z": 0, "v": [0.5, 0.7], "x": [0.5, 0.2]})
    capped, free = (rows for _, rows in scm.counterfactual(people, do={"v": 9.0}).groupby("_row"))
    assert mean(capped, capped["x"]) == pytest.approx(norm.pdf(0.5) / norm.sf(0.5), abs=0.01)
    np.testing.assert_allclose(free["x"], 0.2)


def test_a_count_beyond_the_reach_of_the_noise_is_not_replaced_by_another():
    def program():
        pyro.sample("n", dist.Poisson(1 + pyro.sample("z", dist.Bernoulli(0.5))))

    scm = ce.SCM(program, protected="z")
    assert scm.counterfactual({"z": 0, "n": 100}, do={})["n"].tolist() == [100]
    with pytest.raises(ce.CausalExemptError, match=r"Row 0 .* 'n'"):
        scm.counterfactual({"z": 0, "n": 400}, do={})


def test_a_series_in_another_order_is_refused():
    people = LINEAR.sample(20)
    with pytest.raises(ce.CausalExemptError, match="another order"):
        LINEAR.counterfactual(people.sort_values("a"), do={"z": 1 - people["z"]})

"""A catalogue of ways to write a program. Most are Canonical Example 1 or 6 in another style."""

import random
from math import log2

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import causalexempt as ce

COIN = dist.Bernoulli(0.5)
CANONICAL_1 = (1, 1 - 0.75 * (log2(3) - 2 / 3), 0, 0)


def parts(scm, critical="x"):
    result = ce.audit(scm, critical=critical)
    return result.total, result.visible, result.visible_non_exempt, result.non_exempt


def h(p):
    return -p * log2(p) - (1 - p) * log2(1 - p)


def vector():
    z, u = pyro.sample("z", COIN), pyro.sample("u", COIN.expand([2]).to_event(1))
    x = pyro.deterministic("x", z + u[0])
    pyro.deterministic("y", x + u[1])


def inner_plate():
    z = pyro.sample("z", COIN)
    with pyro.plate("items", 2):
        u = pyro.sample("u", COIN)
    x = pyro.deterministic("x", z + u[..., 0])
    pyro.deterministic("y", x + u[..., 1])


def sequential_plate():
    z = pyro.sample("z", COIN)
    u = [pyro.sample(f"u{i}", COIN) for i in pyro.plate("items", 2)]
    pyro.deterministic("y", pyro.sample("x", dist.Delta(z + u[0])) + u[1])


LAYER = torch.nn.Linear(2, 1).requires_grad_(False)
LAYER.weight.fill_(0.1)


def float32_module():
    z, u, v = (pyro.sample(name, COIN) for name in "zuv")
    x = pyro.deterministic("x", (z + u).float())
    pyro.deterministic("y", LAYER(torch.stack([x, v])))


def buffers():
    z, u, v = (pyro.sample(name, COIN) for name in "zuv")
    total = torch.zeros(())
    total += z
    total += u
    x = pyro.deterministic("x", total)
    x += v
    pyro.deterministic("y", x)


def masks_and_observations():
    z = pyro.sample("z", COIN.mask(False), obs=torch.tensor(1.0))
    u = pyro.sample("u", dist.OneHotCategorical(torch.tensor([0.5, 0.0, 0.5])))
    v = pyro.sample("v", dist.Binomial(1, logits=torch.tensor(0.0)))
    pyro.deterministic("y", pyro.deterministic("x", z + u[2]) + v)


def table_driven():
    z = pyro.sample("z", dist.Categorical(torch.ones(2)))
    x = pyro.sample("x", dist.Categorical(torch.tensor([[0.5, 0.5, 0], [0, 0.5, 0.5]])[z]))
    rows = torch.tensor([[0.5, 0.5, 0, 0], [0, 0.5, 0.5, 0], [0, 0, 0.5, 0.5]])
    pyro.sample("y", dist.Categorical(rows[x]))


def protected_with_ancestors():
    u = pyro.sample("u", COIN.expand([4]).to_event(1))
    z = pyro.deterministic("z", (u[0] + u[3]) % 2)
    pyro.deterministic("y", pyro.deterministic("x", z + u[1]) + u[2])


@pytest.mark.parametrize(
    ("program", "latents"),
    [
        (vector, ("u[0]", "u[1]")),
        (inner_plate, ("u[0]", "u[1]")),
        (sequential_plate, ("u0", "u1")),
        (float32_module, ("u", "v")),
        (buffers, ("u", "v")),
        (masks_and_observations, ("u", "v")),
        (table_driven, ("x", "y")),
        (protected_with_ancestors, ("u[1]", "u[2]")),
    ],
)
def test_vectorised_styles(program, latents):
    coupling = {"x": "monotone", "y": "monotone"}
    scm = ce.SCM(program, protected="z", output="y", coupling=coupling)
    assert scm.latents == latents
    assert parts(scm) == pytest.approx(CANONICAL_1, abs=1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 500])
def test_a_plate_of_people(size):
    def program(n):
        weight = pyro.sample("weight", dist.Normal(0.0, 100.0))
        with pyro.plate("people", n):
            z = pyro.sample("z", dist.Bernoulli(torch.full((n,), 0.5)), obs=torch.ones(n))
            u = pyro.sample("u", COIN.expand([2]).to_event(1))
            x = pyro.deterministic("x", z + u[:, 0])
        pyro.deterministic("y", weight * (x + u[:, 1]))

    scm = ce.SCM(program, protected="z", output="y", plate="people", args=(size,))
    assert scm.latents == ("u[0]", "u[1]")
    assert len(scm.sample(7)) == 7
    with pytest.raises(ce.CausalExemptError, match=r"unfitted.*'weight'"):
        ce.audit(scm, critical="x")
    assert parts(scm.do({"weight": 2.0})) == pytest.approx(CANONICAL_1, abs=1e-6)
    assert ce.cci(scm.do({"weight": 2.0})).value == pytest.approx(1)


def with_if():
    z, u = pyro.sample("z", COIN), pyro.sample("u", COIN)
    x = pyro.deterministic("x", u + 1 if z else u)
    pyro.deterministic("y", torch.tensor(float(x > u)))


def with_numpy():
    z, u = pyro.sample("z", COIN), pyro.sample("u", COIN)
    x = pyro.deterministic("x", torch.tensor(z.item() + u.item()))
    pyro.deterministic("y", torch.as_tensor(np.subtract(x.numpy(), u.numpy())))


@pytest.mark.parametrize("program", [with_if, with_numpy])
def test_python_control_flow_is_slow_but_right(program):
    with pytest.warns(ce.CausalExemptWarning, match="one person at a time"):
        scm = ce.SCM(program, protected="z", output="y")
    assert set(scm.graph.edges) == {("z", "x"), ("u", "x"), ("x", "y"), ("u", "y")}
    assert parts(scm) == pytest.approx((1, 1, 0.5, 0.5), abs=1e-6)


def test_a_site_that_only_one_branch_samples():
    def program():
        z = pyro.sample("z", COIN)
        pyro.deterministic("y", pyro.sample("bonus", dist.Bernoulli(0.3)) if z else z)

    with pytest.warns(ce.CausalExemptWarning):
        scm = ce.SCM(program, protected="z", output="y")
    people = scm.sample(50)
    assert (people["bonus"].isna() == (people["z"] == 0)).all()
    assert ce.total_bias(scm).value == pytest.approx(0.3)


def test_fused_latents_are_one_latent():
    def program():
        z, u = pyro.sample("z", COIN), pyro.sample("u", dist.Categorical(torch.ones(4)))
        pyro.deterministic("y", pyro.deterministic("x", z + u // 2) + u % 2)

    assert parts(ce.SCM(program, protected="z", output="y"))[3] == pytest.approx(0.5, abs=1e-6)


def test_dependent_protected_sites_form_joint_groups():
    def program():
        race = pyro.sample("race", dist.Categorical(torch.tensor([0.5, 0.3, 0.2, 0.0])))
        sex = pyro.sample("sex", dist.Bernoulli(torch.tensor([0.5, 0.0, 1.0, 0.5])[race]))
        pyro.deterministic("y", (race == 0) & (sex == 1))

    result = ce.audit(ce.SCM(program, protected=["race", "sex"], output="y"), critical="race")
    assert (result.total, result.non_exempt) == pytest.approx((h(0.25), 0.5), abs=1e-6)


def test_the_monotone_coupling_flips_as_few_as_possible():
    def program():
        pyro.sample("y", dist.Bernoulli(0.3 + 0.4 * pyro.sample("z", COIN)))

    result = ce.audit(ce.SCM(program, protected="z", output="y"), critical=())
    assert (result.total, result.flip_rate, result.visible) == pytest.approx((0.4, 0.4, 1 - h(0.3)))
    assert result.coupling == {"y": "monotone"}


def test_a_rare_parent_setting_is_still_enumerated():
    def program():
        z, u = pyro.sample("z", COIN), pyro.sample("u", dist.Bernoulli(1e-7))
        pyro.sample("y", dist.Bernoulli(0.2 + 0.5 * z * u))

    scm = ce.SCM(program, protected="z", output="y")
    assert set(scm.features) == {"z", "u"}
    assert ce.audit(scm, critical=()).flip_rate == pytest.approx(0.5e-7, rel=1e-6)


def test_path_specific_worlds_reach_settings_that_no_one_has():
    def program():
        z = pyro.sample("z", COIN)
        x = pyro.deterministic("x", z)
        pyro.sample("y", dist.Bernoulli(0.5 + 0.123 * (x - z)))

    result = ce.audit(ce.SCM(program, protected="z", output="y"), critical="x")
    assert (result.total, result.path_specific) == pytest.approx((0, 0.123 / 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_equal_up_to_rounding_are_one_value(dtype):
    weights = torch.tensor([0.1, 0.2, 0.3], dtype=dtype)

    def program():
        z = pyro.sample("z", COIN)
        x = pyro.deterministic("x", torch.where(z > 0, weights[0] + weights[1], weights[2]))
        pyro.deterministic("difference", x - weights[2])
        pyro.deterministic("y", z)

    for output, threshold in (("x", None), ("x", 0.3), ("difference", None), ("difference", 0)):
        result = ce.audit(
            ce.SCM(program, protected="z", output=output, threshold=threshold), critical=()
        )
        assert (result.total, result.cci, result.flip_rate) == (0, 0, 0)
    assert parts(ce.SCM(program, protected="z", output="y"))[3] == pytest.approx(1)


@pytest.mark.parametrize(("base", "step"), [(1e9, 1), (0, 1e-9), (1e6, 0.01)])
def test_small_real_differences_are_kept(base, step):
    def program():
        pyro.deterministic("y", base + step * pyro.sample("z", COIN))

    assert ce.total_bias(ce.SCM(program, protected="z", output="y")).value == pytest.approx(1)


TYPED = torch.tensor([0.6, 0.7, 0.9])


@pytest.mark.parametrize(
    ("rule", "total"),
    [
        (lambda z, u: TYPED[1 + z.long()] >= 0.7, 0),
        (lambda z, u: TYPED[2 * z.long()] > 0.6, 1),
        (lambda z, u: 0.1 * z + 0.2 * u > 0.3, 0),
        (lambda z, u: 0.1 * z + 0.2 * z - 0.3 * z == 0, 0),
        (lambda z, u: 0.7 * z + u - TYPED[1] * z > 0, 0),
        (lambda z, u: z * pyro.sample("v", COIN, sample_shape=(3,)).prod(), 0.125),
    ],
)
def test_numbers_mean_what_was_typed(rule, total):
    def program():
        pyro.deterministic("y", rule(pyro.sample("z", COIN), pyro.sample("u", COIN)))

    assert ce.total_bias(ce.SCM(program, protected="z", output="y")).value == pytest.approx(total)


def test_a_program_that_swallows_vmaps_refusal_runs_in_a_loop():
    def program():
        z = pyro.sample("z", COIN)
        try:
            bonus = [0.0, 1.0][int(z)]
        except RuntimeError:
            bonus = 0.0
        pyro.deterministic("y", torch.tensor(bonus))

    with pytest.warns(ce.CausalExemptWarning):
        assert ce.total_bias(ce.SCM(program, protected="z", output="y")).value == pytest.approx(1)


def test_each_pyro_module_keeps_its_own_weights():
    class Rule(pyro.nn.PyroModule):
        def __init__(self, weight):
            super().__init__()
            self.weight = pyro.nn.PyroParam(torch.tensor(weight))

        def forward(self):
            pyro.deterministic("y", self.weight * pyro.sample("z", COIN))

    effects = [ce.cci(ce.SCM(Rule(w), protected="z", output="y")).value for w in (0.0, 5.0)]
    assert (effects, list(pyro.get_param_store())) == ([0, 2.5], [])


def test_another_axis_as_long_as_the_plate_is_not_taken_for_people():
    def program():
        with pyro.plate("people", 2):
            z, u, v = (pyro.sample(name, COIN) for name in "zuv")
            both = pyro.deterministic("both", torch.stack([pyro.deterministic("x", z + u), v]))
            pyro.deterministic("y", both.sum(0))

    scm = ce.SCM(program, protected="z", output="y", plate="people")
    assert parts(scm) == pytest.approx(CANONICAL_1, abs=1e-6)


def test_a_dropped_return_value_is_pointed_out():
    def program():
        x = pyro.sample("z", COIN) + pyro.sample("u", COIN)
        pyro.deterministic("x", x)
        pyro.deterministic("y", x)

    result = ce.audit(ce.SCM(program, protected="z", output="y"), critical="x")
    assert result.non_exempt == 0
    assert "No other site reads 'x'" in result.notes[0]


def test_only_couplings_behind_the_output_or_a_critical_feature_are_noted():
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Bernoulli(0.3 + 0.4 * z))
        pyro.sample("aside", dist.Bernoulli(0.1 + 0.2 * z))

    scm = ce.SCM(program, protected="z", output="y")
    assert "How 'y' would change" in ce.audit(scm, critical=()).notes[0]
    assert "How 'y', 'aside' would change" in ce.audit(scm, critical="aside").notes[0]


def test_cci_uses_the_score_and_the_total_uses_the_decision():
    result = ce.audit(ce.SCM(vector, protected="z", output="y", threshold=2), critical="x")
    assert (result.cci, result.total, result.flip_rate) == pytest.approx((0.5, 0.25, 0.25))


def test_a_nominal_output_has_no_cci_and_its_order_is_warned_of():
    scm = ce.SCM(table_driven, protected="z", output="y")
    with pytest.warns(ce.CausalExemptWarning, match="order of the levels of 'x', 'y'"):
        result = ce.audit(scm, critical="x")
    assert (result.cci, result.path_specific) == (None, None)
    with pytest.raises(ce.CausalExemptError, match="nominal"):
        ce.cci(scm)


def test_params_are_snapshotted_and_global_state_is_left_alone():
    def program():
        shift = pyro.param("shift", torch.randn(()))
        pyro.param("never_stored", lambda: torch.randn(3))
        pyro.deterministic("y", shift * pyro.sample("z", COIN))

    def state():
        return (
            torch.get_rng_state().tolist(),
            str(np.random.get_state()),  # noqa: NPY002
            random.getstate(),
            torch.get_default_dtype(),
            torch.distributions.Distribution._validate_args,
            list(pyro.get_param_store()),
        )

    with pyro.get_param_store().scope():
        pyro.param("shift", torch.tensor(3.0))
        before = state()
        with pyro.poutine.trace() as outer:
            scm = ce.SCM(program, protected="z", output="y")
            scm.sample(5)
        pyro.get_param_store()["shift"] = torch.tensor(100.0)
        assert ce.cci(scm).value == pytest.approx(1.5)
        assert state() == before
        assert not outer.trace.nodes


def test_sample_and_do_speak_in_labels():
    scm = ce.SCM(vector, protected="z", output="y", levels={"z": ["F", "M"]}, threshold=1)
    people = scm.sample(2000, seed=3)
    assert list(people) == ["z", "u[0]", "u[1]", "x", "y", "decision"]
    assert people.equals(scm.sample(2000, seed=3))
    assert not people.equals(scm.sample(2000, seed=4))
    assert (people["x"] == (people["z"] == "M") + people["u[0]"]).all()
    assert (people["decision"] == (people["y"] > 1)).all()

    men = scm.do({"z": "M"}).sample(100)
    assert (men["x"] == 1 + men["u[0]"]).all()
    cut = scm.do({"x": 5}).do({"x": 1, "u": [0, 1]})
    assert (cut.latents, cut.graph.in_degree("x"), set(cut.sample(9)["y"])) == ((), 0, {2})
    assert ce.total_bias(cut).value == 0

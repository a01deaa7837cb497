"""Compiled mechanisms against the interpreter, and results against changes of units."""

import pickle
import re

import cloudpickle
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from causalexempt.scm.api import model_of
from causalexempt.scm.programs.interpreted import Interpreter
from causalexempt.scm.roles.variants import with_hidden_cause
from causalexempt.scm.structure.abduction import plan_abduction

seeded = settings(derandomize=True, database=None, deadline=None)
COIN, NORMAL = dist.Bernoulli(0.5), dist.Normal(0.0, 1.0)
TABLE = torch.tensor([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
LAYER = torch.nn.Linear(2, 1).requires_grad_(False)
LAYER.weight.copy_(torch.tensor([[1 / 3, -1 / 7]]))
LAYER.bias.fill_(0.25)


def in_place(a, b, w):
    total = torch.zeros(2, *a.shape)
    total[0] = a
    total += w * b
    return total.sum(0)


# Each gives a distribution or a value, from two earlier sites and a parameter.
STEPS = [
    lambda a, b, w: dist.Normal(w * a - b, 1 + b.abs()),
    lambda a, b, w: dist.Bernoulli(logits=a + w),
    lambda a, b, w: dist.Categorical(TABLE[(a > b).long()]),
    lambda a, b, w: dist.Gamma(1 + a.square(), w.exp()),
    lambda a, b, w: dist.Poisson(1 + (a * w).sigmoid()),
    lambda a, b, w: dist.LogNormal(a.tanh(), 0.5),
    lambda a, b, w: torch.where(a > 0.3, a + w, b),
    lambda a, b, w: LAYER(torch.stack([a, b], -1))[..., 0],
    lambda a, b, w: torch.ones_like(a) * b.clamp(-1, 1),
    in_place,
]
choices = st.lists(st.tuples(*[st.integers(0, len(STEPS) - 1)] * 3), min_size=2, max_size=5)


@settings(seeded, max_examples=25)
@given(choices, st.sampled_from([1, 3]))
def test_compiled_and_interpreted_runs_agree(chosen, plate_size):
    def program():
        w = pyro.sample("w", NORMAL)
        with pyro.plate("people", plate_size):
            values = [pyro.sample("z", COIN), pyro.sample("u", NORMAL)]
            for index, (step, a, b) in enumerate(chosen):
                made = STEPS[step](values[a % len(values)], values[b % len(values)], w)
                site = pyro.deterministic if torch.is_tensor(made) else pyro.sample
                values.append(site(f"x{index}", made).double())

    scm = ce.SCM(program, protected="z", plate="people")
    assert scm.fallback is None
    model, rng = model_of(scm), np.random.default_rng(0)
    # Each row of the noise, the group and the parameter has an axis of its own or shares one.
    shapes = [(5,), (4, 1), (4, 5)]
    noise = {row: rng.normal(size=shapes[row % 3]) for row in range(model.structure.noise_size)}
    do, theta = {"z": np.arange(2.0).reshape(2, 1, 1, 1)}, {"w": rng.normal(size=(3, 1, 1, 1))}
    drawn = [name for name, site in model.sites.items() if site.latents]
    asked = [(name, "value") for name in model.sites]
    asked += [(name, kind) for name in drawn for kind in ("log_prob", "noise")]
    copied = pickle.loads(cloudpickle.dumps(model.structure))
    interpreter = Interpreter(**vars(model.structure) | {"mechanisms": {}}, source=model.source)
    ours, theirs = (way.ask(noise, do, asked, theta) for way in (copied, interpreter))
    for key in asked:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-9, atol=1e-12, err_msg=str(key))


def test_a_program_is_read_once_and_each_site_spans_only_its_own_axes():
    runs = []

    def program():
        runs.append(1)
        z, u, v = pyro.sample("z", COIN), pyro.sample("u", NORMAL), pyro.sample("v", NORMAL)
        pyro.deterministic("y", pyro.deterministic("x", z + u) + v)

    scm = ce.SCM(program, protected="z", output="y", threshold=0)
    runs.clear()
    ce.audit(scm, critical="x", tol=0.05), scm.counterfactual({"x": 1.0}, do={"z": 1})
    assert not runs
    noise = {1: torch.zeros(7, 1).double(), 2: torch.zeros(9).double()}
    found = model_of(scm).structure.simulate(noise, {}, {}, ["x", "y"])
    assert (found["x"].shape, found["y"].shape) == ((7, 1, 1), (7, 9, 1))


def test_density_and_abduction_broadcast_over_draws_of_the_parameters():
    def program():
        a, z = pyro.sample("a", NORMAL), pyro.sample("z", COIN)
        x = pyro.sample("x", dist.Normal(a * z, 2.0))
        pyro.deterministic("y", (a * x + pyro.sample("u", NORMAL)).exp())

    model = model_of(ce.SCM(program, protected="z", parameters="a"))
    a, x, y = np.array([[0.5], [1.0], [-2.0]]), np.array([0.3, -1.0]), np.array([2.0, 0.1])
    seen = {
        "z": torch.ones(1).double(),
        "x": torch.tensor(x[:, None]),
        "y": torch.tensor(y[:, None]),
    }
    theta, structure = {"a": torch.tensor(a)}, model.structure
    density = structure.simulate({}, theta, seen, ["x"], "log_prob")["x"][..., 0]
    np.testing.assert_allclose(density, norm.logpdf(x, a, 2))
    plan = plan_abduction(structure, [("x", 0), ("y", 0)], model.latents, [("z", 0)])
    noise, weights = plan.abduct(structure, {}, theta, seen)
    np.testing.assert_allclose(noise[1], (x - a) / 2)
    np.testing.assert_allclose(noise[2], np.log(y) - a * x, atol=1e-8)
    np.testing.assert_allclose(weights["y"], norm.logpdf(np.log(y) - a * x) - np.log(y), atol=1e-6)


def through_a_view(z, w):
    table = torch.zeros(2, 2)
    table[0][1] = z
    return table.sum()


@pytest.mark.parametrize(
    ("mechanism", "reason"),
    [
        (lambda z, w: z if w > -9 else -z, r"out of torch with bool \(line \d+ of test_compile"),
        (through_a_view, "in place, through a view"),
    ],
)
def test_a_program_that_is_interpreted_says_why(mechanism, reason):
    def program():
        w = pyro.sample("w", NORMAL)
        pyro.deterministic("y", mechanism(pyro.sample("z", COIN), w))

    scm = ce.SCM(program, protected="z", output="y", parameters="w")
    assert re.search(reason, scm.fallback)
    assert ce.total_bias(scm.do({"w": 1.0})).value == pytest.approx(1)


def test_the_warning_of_a_slow_program_names_the_line():
    def program():
        pyro.deterministic("y", torch.tensor(pyro.sample("z", COIN).item()))

    with pytest.warns(ce.CausalExemptWarning, match=r"with item \(line \d+ of test_compile"):
        scm = ce.SCM(program, protected="z", output="y")
    assert any("interpreted" in note for note in ce.audit(scm, critical=()).notes)


def in_units(noise, unit, shift, unused):
    """x = z + a is critical, and y = [x + z + b > 1.25]."""

    def program():
        z = pyro.sample("z", COIN)
        x = pyro.deterministic("x", unit * (shift + z + pyro.sample("a", noise)))
        if unused:
            pyro.deterministic("unused", unused * LAYER(torch.stack([z, z]))[0])
        high = x + unit * (z + pyro.sample("b", noise)) > unit * (shift + 1.25)
        pyro.deterministic("y", unit * (shift + high))

    return ce.SCM(program, protected="z", output="y", threshold=unit * (shift + 0.5))


units = st.integers(-18, 12).map(lambda power: 3 * 10.0**power)
changes = units, st.sampled_from([0, -7, 1e4, 1e7]), st.sampled_from([0, 1e-9, 1e9])


@pytest.fixture(scope="module")
def exact():
    return audit_bits(in_units(COIN, 1.0, 0, 0), critical="x")


@settings(seeded, max_examples=15)
@given(*changes)
def test_no_unit_offset_or_unused_site_changes_an_exact_result(exact, unit, shift, unused):
    scm = in_units(COIN, unit, shift, unused)
    found = audit_bits(scm, critical="x")
    # Everyone in one group passes, and a quarter of the other.
    assert (found.total, found.flip_rate, found.cci / unit) == pytest.approx(
        (0.75, 0.75, 0.5 * 0.75)
    )
    assert (found.non_exempt, found.visible_non_exempt) == pytest.approx(
        (exact.non_exempt, exact.visible_non_exempt)
    )
    twins = scm.counterfactual({"z": 0, "x": unit * (shift + 1)}, do={"z": 1})
    assert set(twins["a"]) == {1}


@pytest.fixture(scope="module")
def plain():
    return audit_bits(in_units(NORMAL, 1.0, 0, 0), critical="x", tol=0.03)


@settings(seeded, max_examples=4)
@given(*changes)
def test_no_unit_offset_or_unused_site_changes_a_sampled_result(plain, unit, shift, unused):
    scm = in_units(NORMAL, unit, shift, unused)
    found = audit_bits(scm, critical="x", tol=0.03)
    for name in ("total", "visible", "visible_non_exempt", "non_exempt"):
        assert getattr(found, name) == pytest.approx(getattr(plain, name), abs=1e-4), name
    twins = scm.counterfactual({"z": 0, "x": unit * (shift + 0.4)}, do={"z": 1}, num_samples=8)
    assert twins["a"].tolist() == pytest.approx([0.4] * len(twins), abs=1e-6)


def test_a_fitted_graph_keeps_its_parameters_through_an_intervention_and_a_variant():
    table = np.random.default_rng(0).integers(2, size=(3, 200))
    graph = [("z", "x"), ("w", "x"), ("x", "y"), ("z", "y")]
    columns = dict(zip("zwx", table, strict=True)) | {"y": table[0] ^ table[2]}
    fitted = ce.fit_graph(graph, pd.DataFrame(columns), protected="z", output="y").scm
    model = model_of(fitted.do({"w": 1}))
    variant = with_hidden_cause(model, ["x", "y"], 0.5)
    assert list(variant.structure.parameters) == list(model.structure.parameters)

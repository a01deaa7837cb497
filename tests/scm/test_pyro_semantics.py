"""A program means what it means in Pyro, or is refused by name."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy.stats import norm

import causalexempt as ce

COIN, NORMAL = dist.Bernoulli(0.5), dist.Normal(0.0, 1.0)


@pytest.fixture(autouse=True)
def empty_store():
    with pyro.get_param_store().scope():
        yield


def effect(program, **options):
    """What y gains in group 1."""
    return 2 * ce.cci(ce.SCM(program, protected="z", output="y", **options)).value


class Rule(pyro.nn.PyroModule):
    def __init__(self):
        super().__init__()
        self.w = pyro.nn.PyroParam(torch.tensor(2.0), constraint=dist.constraints.positive)

    def forward(self):
        return pyro.deterministic("y", self.w * pyro.sample("z", COIN))


@pytest.mark.parametrize("local", [False, True])
def test_a_modules_weight_is_the_one_that_pyro_uses(local):
    pyro.param("w", torch.tensor(5.0), constraint=dist.constraints.positive)
    with pyro.settings.context(module_local_params=local):
        ours = effect(Rule())
        theirs = poutine.condition(Rule(), {"z": torch.tensor(1.0)})().item()
    assert ours == pytest.approx(theirs) == (2 if local else 5)


@pytest.mark.parametrize("keyword", [False, True])
def test_a_constraint_applies_to_the_initial_value(keyword):
    def program():
        start, simplex = torch.tensor([1.0, 3.0]), dist.constraints.simplex
        w = (
            pyro.param("w", init_tensor=start, constraint=simplex)
            if keyword
            else pyro.param("w", start, simplex)
        )
        pyro.deterministic("y", w[1] * pyro.sample("z", COIN))

    assert effect(program) == pytest.approx(0.75)


def weighted():
    with pyro.plate("people", 3):
        z, w = pyro.sample("z", COIN), pyro.sample("w", dist.Normal(7.0, 1.0))
        pyro.deterministic("y", z * w * pyro.param("gain", torch.tensor(1.0)))


def test_the_programs_own_do_and_substitute_are_kept():
    program = poutine.substitute(poutine.do(weighted, {"w": 2.0}), {"gain": torch.tensor(3.0)})
    assert effect(program, plate="people") == pytest.approx(6)
    scm = ce.SCM(program, protected="z", plate="people")
    assert (scm.latents, set(scm.sample(9)["w"])) == ((), {2})


def test_subsampled_people_are_people_and_subsampled_items_are_refused():
    def program():
        with pyro.plate("people", 1000, subsample_size=4):
            pyro.deterministic("y", 2 * pyro.sample("z", COIN))

    assert effect(program, plate="people") == pytest.approx(2)
    with pytest.raises(ce.CausalExemptError, match="plate 'people' is subsampled"):
        effect(program)


def test_a_subclass_that_draws_its_own_way_is_refused():
    class Positive(dist.Normal):
        def rsample(self, shape=()):
            return super().rsample(shape).abs()

    with pytest.raises(ce.CausalExemptError, match="'y' uses Positive"):
        effect(lambda: pyro.sample("y", Positive(pyro.sample("z", COIN), 1.0)))


TABLE = pd.DataFrame({"z": np.arange(20) % 2, "x": np.linspace(2, 4, 20)})


def fitted(observe, prior=NORMAL, size=20):
    def program():
        mean = pyro.sample("mean", prior)
        with pyro.plate("people", size, subsample_size=20):
            observe(mean, pyro.sample("z", COIN))

    return ce.fit(ce.SCM(program, protected="z", plate="people"), TABLE, method="laplace")


def observed(mean, z):
    pyro.sample("x", dist.Normal(mean, 1.0))


@pytest.mark.parametrize(
    ("observe", "options", "people", "prior"),
    [
        (poutine.scale(observed, 0.05), {}, 1, 1),
        (poutine.mask(observed, False), {}, 0, 1),
        (lambda mean, z: pyro.sample("x", dist.Normal(mean, 1.0).mask(False)), {}, 0, 1),
        (observed, {"size": 1000}, 20, 1),
        (poutine.scale(observed, 0.05), {"prior": NORMAL.mask(False)}, 1, 0),
    ],
)
def test_a_fit_keeps_scale_and_mask(observe, options, people, prior):
    draws, precision = fitted(observe, **options).draws["mean"], people + prior
    assert float(draws.mean()) == pytest.approx(3 * people / precision, abs=0.07)
    assert float(draws.std()) == pytest.approx(precision**-0.5, rel=0.06)


@pytest.mark.parametrize(
    ("observe", "cause"),
    [
        (
            lambda mean, z: poutine.mask(observed, z > 0)(mean, z),
            "'x' is under a .* not one constant",
        ),
        (
            lambda mean, z: observed(mean + pyro.sample("k", NORMAL.mask(False)), z),
            "'k' is under a .* not observed",
        ),
    ],
)
def test_a_fit_refuses_a_mask_that_it_cannot_keep(observe, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        fitted(observe)


def test_a_fit_and_its_audit_name_the_params_that_were_left_alone():
    def observe(mean, z):
        observed(mean + pyro.param("slope", torch.tensor(0.0)) * z, z)

    posterior = fitted(observe)
    audited = posterior.with_predictor(lambda people: people["x"] > 3, features="x")
    for notes in (posterior.notes, ce.audit(audited, critical=(), num_draws=8, tol=0.05).notes):
        assert any("'slope'" in note and "not fitted" in note for note in notes)


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_evidence_with_very_little_noise(noise):
    def program():
        z, u, v = pyro.sample("z", COIN), pyro.sample("u", NORMAL), pyro.sample("v", NORMAL)
        pyro.sample("x", dist.Normal(z + u + v, noise))

    twins = ce.SCM(program, protected="z").counterfactual({"x": 2.0}, do={})
    odds = norm.pdf(2, 1, 2**0.5) / norm.pdf(2, 0, 2**0.5)
    assert twins["_weight"] @ twins["z"] == pytest.approx(odds / (1 + odds), abs=0.01)
    assert twins["_weight"] @ twins["u"] == pytest.approx(1 - odds / (1 + odds) / 2, abs=0.03)


def test_threads_make_and_audit_models_at_once():
    def bias(shift):
        def program():
            z = pyro.sample(f"z{shift}", COIN)
            pyro.deterministic("y", shift * z + pyro.sample(f"u{shift}", NORMAL) > 0)

        return ce.total_bias(ce.SCM(program, protected=f"z{shift}", output="y")).value

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(bias, [0.5, 1, 2] * 2))
    assert found == pytest.approx(list(norm.cdf([0.5, 1, 2] * 2) - 0.5), abs=0.003)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torchscript_is_not_taken_for_a_constant(dtype):
    layer = torch.nn.Linear(1, 1, bias=False, dtype=dtype).requires_grad_(False)
    layer.weight.fill_(1)
    scripted = torch.jit.script(layer)

    def program():
        x = pyro.sample("x", dist.Normal(pyro.sample("z", dist.Bernoulli(0.5)), 1.0))
        pyro.deterministic("y", (scripted(x[..., None])[..., 0] > 3.5).double())

    scm = ce.SCM(program, protected="z", output="y")
    assert "TorchScript" in scm.fallback
    assert "of test_pyro_semantics.py" in scm.fallback
    assert ce.total_bias(scm).value == pytest.approx(norm.sf(2.5) - norm.sf(3.5), abs=5e-4)


def test_a_float32_gru_inside_a_program():
    gru = torch.nn.GRU(1, 1).requires_grad_(False)

    def program():
        pyro.deterministic("y", gru(pyro.sample("z", dist.Bernoulli(0.5)).reshape(1, 1))[0].sum())

    with warnings.catch_warnings(action="ignore", category=ce.CausalExemptWarning):
        people = ce.SCM(program, protected="z", output="y").sample(8)
    expected = [float(gru(torch.tensor([[float(z)]]))[0]) for z in people["z"]]
    assert people["y"].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("family", [dist.Categorical, dist.OneHotCategorical])
def test_a_row_of_negative_probabilities_is_refused(family):
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", family(torch.tensor([[1.0, 2.0], [-1.0, -3.0]])[z.long()]))

    with pytest.raises(ce.CausalExemptError, match="'x' gets an impossible 'probs'"):
        ce.SCM(program, protected="z").sample(20)

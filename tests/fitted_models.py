"""Three models with priors, and their M*_NE at any parameters from independent oracles."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import expit, logit
from scipy.stats import norm

import causalexempt as ce
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import model_of
from tests.oracle import unique_information
from tests.quadrature import NODES, WEIGHTS, flip_table, gaussian_table, h
from tests.random_scms import TableSCM

CUT = 1.0


def posterior_of(scm, problems=(), **draws):
    """A posterior with given draws, in two chains."""
    parameters = {
        name: np.reshape(values, (2, -1, *np.shape(values)[1:])).astype(float)
        for name, values in draws.items()
    }
    shape = next(iter(parameters.values())).shape[:2]
    nobody = Observations({}, np.zeros(0))
    diagnostics = Diagnostics(problems=tuple(problems))
    record = FitRecord(parameters, {"lp": np.zeros(shape)}, nobody, diagnostics, "nuts", 0)
    return ce.Posterior(record, model_of(scm))


def check_energy(statistics, size, log_volume=0.0):
    """For a normal posterior, the energy is a constant plus a gamma variable of shape ``size``.

    ``log_volume`` is what the sampler's own coordinates add to the log density.
    """
    energy = statistics["energy"].to_numpy()
    kinetic = energy + statistics["lp"].to_numpy() + log_volume
    np.testing.assert_allclose([kinetic.mean(), energy.var()], [size / 2, size], rtol=0.2)
    assert 0.7 < (np.diff(energy) ** 2).mean() / energy.var() < 2.3


def discrete():
    def program():
        share = pyro.sample("share", dist.Beta(1.0, 1.0))
        skilled = pyro.sample("skilled", dist.Beta(1.0, 1.0))
        referred = pyro.sample("referred", dist.Beta(torch.ones(2), 1.0).to_event(1))
        z = pyro.sample("z", dist.Bernoulli(share))
        x1 = pyro.deterministic("x1", z + pyro.sample("skill", dist.Bernoulli(skilled)))
        x2 = pyro.sample("x2", dist.Bernoulli(referred[z.long()]))
        pyro.deterministic("score", x1 + x2)

    parameters = ["share", "skilled", "referred"]
    return ce.SCM(program, protected="z", output="score", threshold=CUT, parameters=parameters)


def discrete_table(share, skilled, referred):
    """The same model from independent roots. A referral goes to all, to one group, or to none."""
    low, high = sorted(referred)
    favoured = int(referred[1] > referred[0])
    return TableSCM(
        {"z": [1 - share, share], "u1": [1 - skilled, skilled], "u2": [low, high - low, 1 - high]},
        {
            "x1": (["z", "u1"], np.array([[0, 1], [1, 2]])),
            "x2": (["z", "u2"], np.array([[1, 1 - favoured, 0], [1, favoured, 0]])),
        },
        (np.add.outer(range(3), range(2)) > CUT).astype(int),
    )


def discrete_truth(**parameters):
    return min(discrete_table(**parameters).splits(["x1"]).values())


def additive():
    def program():
        share = pyro.sample("share", dist.Beta(1.0, 1.0))
        a, b = (pyro.sample(name, dist.Normal(0.0, 2.0)) for name in "ab")
        s1, s2 = (pyro.sample(name, dist.LogNormal(0.0, 1.0)) for name in ("s1", "s2"))
        z = pyro.sample("z", dist.Bernoulli(share))
        x1 = pyro.deterministic("x1", a * z + s1 * pyro.sample("u1", dist.Normal(0.0, 1.0)))
        x2 = pyro.deterministic("x2", b * z + s2 * pyro.sample("u2", dist.Normal(0.0, 1.0)))
        pyro.deterministic("score", x1 + x2)

    parameters = ["share", "a", "b", "s1", "s2"]
    return ce.SCM(program, protected="z", output="score", threshold=CUT, parameters=parameters)


def additive_flips(a, b, s1, s2, cut=CUT, **_):
    return abs(np.diff(norm.cdf(np.array([cut - a - b, cut]) / np.hypot(s1, s2)))[0])


def additive_splits(share, a, b, s1, s2, cut=CUT):
    """The values with U_a empty and with U_a = {u1}."""
    flips = flip_table(share, additive_flips(a, b, s1, s2, cut))
    x1, weights, chance = _mixture(share, a, s1)
    own_flips = np.abs(norm.cdf((cut - x1) / s2) - norm.cdf((cut - b - x1) / s2))
    return (
        unique_information(flips, gaussian_table(share, abs(a) / s1, bins=100)),
        weights @ (own_flips * h(chance)),
    )


def additive_truth(**parameters):
    return min(additive_splits(**parameters))


def shared():
    def program():
        share = pyro.sample("share", dist.Beta(1.0, 1.0))
        a, b = (pyro.sample(name, dist.Normal(0.0, 2.0)) for name in "ab")
        l1, l2, s = (pyro.sample(name, dist.LogNormal(0.0, 1.0)) for name in ("l1", "l2", "s"))
        z = pyro.sample("z", dist.Bernoulli(share))
        k = pyro.sample("k", dist.Normal(0.0, 1.0))
        x1 = pyro.sample("x1", dist.Normal(a * z + l1 * k, s))
        x2 = pyro.sample("x2", dist.Normal(b * z + l2 * k, s))
        pyro.deterministic("score", x1 + x2)

    parameters = ["share", "a", "b", "l1", "l2", "s"]
    return ce.SCM(program, protected="z", output="score", threshold=CUT, parameters=parameters)


def shared_ends(share, a, b, l1, l2, s):
    """The values with U_a empty, and with both latents of x1 in it: H(Y | x2's noise, x1)."""
    spread = np.hypot(l1, s)
    flips = flip_table(share, additive_flips(a, b, l1 + l2, s * 2**0.5))
    x1, weights, chance = (part[:, None] for part in _mixture(share, a, spread))
    noise = np.linspace(-6, 6, 601)
    means = [x1 + b * z + l2 * l1 * (x1 - a * z) / spread**2 + s * noise for z in (0, 1)]
    no, yes = (norm.cdf((mean - CUT) / (l2 * s / spread)) for mean in means)
    entropy = h(np.clip((1 - chance) * no + chance * yes, 0, 1))
    return (
        unique_information(flips, gaussian_table(share, a / spread, bins=100)),
        weights[:, 0] @ entropy @ norm.pdf(noise) / norm.pdf(noise).sum(),
    )


def shared_middles(share, a, b, l1, l2, s, atoms=12):
    """Roughly, the values with U_a = {k} and {x1}, by putting that latent on a few atoms."""
    t = np.tile(norm.ppf((np.arange(atoms) + 0.5) / atoms), 2)
    z = np.repeat([0, 1], atoms)
    prior = np.where(z, share, 1 - share)[:, None] / atoms
    edges = np.concatenate([[-np.inf], np.linspace(-4, 5, 28), [np.inf]])
    values = []
    for into_x1, rest_x1, into_y, rest_y in (
        (l1, s, l1 + l2, s * 2**0.5),
        (s, l1, s, np.hypot(l1 + l2, s)),
    ):
        needed = (CUT - (a + b) * z - into_y * t) / rest_y
        steps = np.concatenate([[-np.inf], np.sort(needed), [np.inf]])
        yes, mass = steps[:-1] >= needed[:, None], np.diff(norm.cdf(steps))
        side = np.diff(norm.cdf((edges - (a * z + into_x1 * t)[:, None]) / rest_x1))
        values.append(
            unique_information(prior * np.hstack([yes * mass, ~yes * mass]), prior * side)
        )
    return values


def shared_truth(**parameters):
    least = min(shared_ends(**parameters))
    assert min(shared_middles(**parameters)) > least + 0.02, "The rough splits must be far off."
    return least


def _mixture(share, shift, spread):
    """Nodes and weights for x ~ Normal(shift * z, spread), and P(z = 1 | x) at each."""
    x = np.concatenate([spread * NODES, shift + spread * NODES])
    weights = np.concatenate([(1 - share) * WEIGHTS, share * WEIGHTS])
    return x, weights, expit(logit(share) + shift * (x - shift / 2) / spread**2)


# Each model, its true parameters, and its oracle.
CASES = {
    "discrete": (discrete, {"share": 0.4, "skilled": 0.55, "referred": [0.3, 0.6]}, discrete_truth),
    "additive": (
        additive,
        {"share": 0.4, "a": 1.0, "b": 0.8, "s1": 1.0, "s2": 0.7},
        additive_truth,
    ),
    "shared": (
        shared,
        {"share": 0.4, "a": 1.0, "b": 1.0, "l1": 0.5, "l2": 0.3, "s": 0.8},
        shared_truth,
    ),
}

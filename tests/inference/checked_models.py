"""Models with priors, the parameters to simulate from, and each with one edge from z cut."""

from functools import partial

import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce


def weights(size):
    return pyro.sample("w", dist.Normal(torch.zeros(size), 2.0).to_event(1))


def discrete(edge):
    # z -> x -> y, z -> y, and x -> t
    w = weights(7)
    with pyro.plate("people", 1):
        z = pyro.sample("z", dist.Bernoulli(logits=w[0]))
        x = pyro.sample("x", dist.Bernoulli(logits=w[1] + w[2] * z))
        pyro.sample("t", dist.Bernoulli(logits=w[3] * x))
        pyro.sample("y", dist.Bernoulli(logits=w[4] + w[5] * x + (w[6] * z if edge else 0)))


def additive(edge):
    # z -> x -> y, z -> y, and x -> t, each a deterministic site with its own noise
    w = weights(8)
    with pyro.plate("people", 1):
        z = pyro.sample("z", dist.Bernoulli(logits=w[0]))
        u = [pyro.sample(f"u_{name}", dist.Normal(0.0, 1.0)) for name in "xty"]
        x = pyro.deterministic("x", w[1] * z + (w[2] / 4).exp() * u[0])
        pyro.deterministic("t", w[3] * x + u[1])
        pyro.deterministic(
            "y", w[4] + w[5] * x + (w[6] * z if edge else 0) + (w[7] / 4).exp() * u[2]
        )


def shared_latent(edge):
    # z -> x, z -> y, and the hidden k -> x, t, y
    w = weights(7)
    with pyro.plate("people", 1):
        z = pyro.sample("z", dist.Bernoulli(logits=w[0]))
        k = pyro.sample("k", dist.Normal(0.0, 1.0))
        pyro.sample("x", dist.Normal(k + w[1] * z, (w[2] / 4).exp()))
        pyro.sample("t", dist.Normal(w[3] * k, 1.0))
        pyro.sample("y", dist.Normal(w[4] + w[5] * k + (w[6] * z if edge else 0), 1.0))


def curved(edge):
    # z -> x -> y, z -> y, and x -> t, with turning mechanisms and noise that depends on x
    w = weights(5)
    with pyro.plate("people", 1):
        z = pyro.sample("z", dist.Bernoulli(logits=w[0]))
        x = pyro.sample("x", dist.Normal(w[1] * z, 1.0))
        pyro.sample("t", dist.Normal(w[2] * torch.sin(4 * x), 0.2))
        pyro.sample(
            "y", dist.Normal(w[3] * torch.sin(4 * x) + (w[4] * z if edge else 0), 0.3 + x.abs() / 2)
        )


TRUTH = {
    discrete: [-0.4, -0.5, 1.2, 1.0, -1.0, 1.0, 1.5],
    additive: [-0.4, 1.0, 0.5, 0.7, 0.3, 0.8, 1.0, -0.5],
    shared_latent: [-0.4, 0.5, -1.0, 0.9, 0.3, 0.8, 1.0],
    curved: [-0.4, 1.0, 1.0, 1.5, 1.0],
}


def scm_for(program, edge=True):
    return ce.SCM(partial(program, edge), protected="z", plate="people", levels={"z": ["A", "B"]})


def truth_for(program):
    return scm_for(program).do({"w": TRUTH[program]})


def table_from(truth, people, seed):
    return truth.sample(people, seed=seed)[["z", "x", "t", "y"]]

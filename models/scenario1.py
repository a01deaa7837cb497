"""Experimental scenario 1: ads for a reporter's job, with all four kinds of bias.

z says whether English is a person's first language. The paper leaves sigma open.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def ads(sigma: float) -> None:
    noise = dist.Normal(0.0, sigma)
    z = pyro.sample("z", dist.Bernoulli(0.5))
    u1 = pyro.sample("u1", noise)  # writing ability
    u2 = pyro.sample("u2", noise)  # interests
    u3 = pyro.sample("u3", noise)  # how near they live
    x1 = pyro.deterministic("x1", z + u1)  # score of their writing
    x2 = pyro.deterministic("x2", z + u2)  # score of their browsing
    x3 = pyro.deterministic("x3", u3)  # score of their location
    pyro.deterministic("y", (x1 + x2 + x3 >= 1).double())


def make(sigma: float = 0.5) -> ce.SCM:
    """The output is the true label. Audit a trained model with ``with_predictor``."""
    features = ["x1", "x2", "x3"]
    return ce.SCM(ads, protected="z", output="y", features=features, args=(sigma,))


scm = make()
critical = ["x1"]

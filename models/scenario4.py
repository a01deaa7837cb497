"""Experimental scenario 4: ads for an editor's job, with biased features and an unbiased label.

z says whether English is a person's first language. The paper leaves sigma open.
"""

import pyro
import pyro.distributions as dist

import causalexempt as ce


def ads(sigma: float) -> None:
    noise = dist.Normal(0.0, sigma)
    z = pyro.sample("z", dist.Bernoulli(0.5))
    u1 = pyro.sample("u1", dist.Bernoulli(0.5))  # whether they write well
    v1 = pyro.sample("v1", noise)  # proofreading skill
    u2 = pyro.sample("u2", noise)  # interests
    u3 = pyro.sample("u3", noise)  # how near they live
    pyro.deterministic("x1", z + u1 + v1)  # score of their writing
    pyro.deterministic("x2", u2)  # score of their browsing
    pyro.deterministic("x3", u3)  # score of their location
    pyro.deterministic("x4", z + u2)  # score of their English browsing
    pyro.deterministic("y", (u1 + u2 >= 0.5).double())


def make(sigma: float = 0.5) -> ce.SCM:
    """The output is the true label. Audit a trained model with ``with_predictor``."""
    features = ["x1", "x2", "x3", "x4"]
    return ce.SCM(ads, protected="z", output="y", features=features, args=(sigma,))


scm = make()
critical = ["x1"]

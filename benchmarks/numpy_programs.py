"""Programs that call NumPy, against their twins in torch. The target is 3 times as slow, or less.

Run from the repository's root, on one thread:
    OMP_NUM_THREADS=1 python -m benchmarks.numpy_programs
"""

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce
from benchmarks.engine import timed

STEPS = {
    "torch": torch.tanh,
    "torch.tensor(x)": lambda x: torch.tensor(x).tanh(),
    "NumPy": lambda x: torch.as_tensor(np.tanh(x.numpy())),
}


def program(step, mixture):
    z = pyro.sample("z", dist.Bernoulli(0.5))
    skill = dist.Normal(z, 1.0)
    if mixture:
        parts = dist.Normal(torch.stack([z - 1, z + 1], -1), 1.0)
        skill = dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), parts)
    test = pyro.deterministic("test", step(pyro.sample("skill", skill)))
    pyro.sample("score", dist.Normal(test + z / 2, 1.0))


def unfitted(step):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(3), 2.0).to_event(1))
    spread = pyro.sample("spread", dist.LogNormal(0.0, 1.0))
    z = pyro.sample("z", dist.Bernoulli(0.5))
    test = step(pyro.sample("skill", dist.Normal(weights[0] * z, 1.0)))
    pyro.sample("score", dist.Normal(weights[1] * test + weights[2] * z, spread))


def with_latent(step):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(2), 2.0).to_event(1))
    z = pyro.sample("z", dist.Bernoulli(0.5))
    skill = pyro.sample("skill", dist.Normal(0.0, 1.0))
    pyro.sample("test", dist.Normal(skill, 0.7))
    pyro.sample("score", dist.Normal(weights[0] * step(skill) + weights[1] * z, 1.0))


def measure(step, mixture):
    """The seconds that each job takes, and the answers."""
    roles = {"protected": "z", "output": "score", "threshold": 0.5}
    making, scm = timed(lambda: ce.SCM(program, args=(step, mixture), **roles))
    if mixture:
        # Its quantiles are found by bisection, so even the twin is slow to audit.
        sampling, people = timed(lambda: scm.sample(2**15))
        return {"SCM": making, "sample": sampling}, f"{people['score'].mean():.5f}"
    changing, effect = timed(lambda: ce.effect(scm, outcome="score", do={"z": 1}))
    auditing, audit = timed(lambda: ce.audit(scm, critical="test", tol=0.02))
    scm = ce.SCM(unfitted, args=(step,), protected="z", parameters=["weights", "spread"])
    table = scm.do({"weights": [1, 1, 0.5], "spread": 1}).sample(1000)
    fitting, posterior = timed(lambda: ce.fit(scm, table))
    seconds = {"SCM": making, "effect": changing, "audit": auditing, "fit": fitting}
    scm = ce.SCM(with_latent, args=(step,), protected="z", parameters="weights")
    table = scm.do({"weights": [1, 0.5]}).sample(1000).drop(columns="skill")
    seconds["fit with a latent"], _ = timed(lambda: ce.fit(scm, table))
    spread = float(posterior.draws["spread"].mean())
    return seconds, f"{effect.value:.5f}, {audit.non_exempt:.5f}, {spread:.5f}"


if __name__ == "__main__":
    # Once in advance, so that no program is charged for imports.
    measure(torch.tanh, False)
    for mixture in (False, True):
        results = {name: measure(step, mixture) for name, step in STEPS.items()}
        twin = results["torch"][0]
        for name, (seconds, answers) in results.items():
            times = [f"{job} {seconds[job]:.2f} s ({seconds[job] / twin[job]:.1f})" for job in twin]
            print(f"{name}{', mixture' * mixture}: {', '.join(times)}; gives {answers}", flush=True)

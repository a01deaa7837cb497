"""A whole exact audit, against one conic solve for each split of the latents.

Run from the repository's root: python -m benchmarks.exact_audit
"""

import itertools
import resource
import time

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce
from tests.oracle import unique_information

SAMPLED_SPLITS = 3


def weights(latents, shared):
    """The test's weights on its latents, and the rule's own weights on every latent."""
    rng = np.random.default_rng(0)
    direct = rng.integers(1, 4, latents).astype(float)
    direct[:shared] = np.resize([0.0, -3.0, 1.0], shared)
    return np.resize([1.0, 2.0, 1.0], shared), direct


def mechanism(z, u, in_test, direct):
    test = 2 * z + u[..., : len(in_test)] @ in_test
    return test, u @ direct + z


def cut(in_test, direct):
    return (2 * (2 + in_test.sum()) + direct.sum() + 1) / 2


def audit(latents, shared):
    in_test, direct = map(torch.tensor, weights(latents, shared))

    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        u = pyro.sample("u", dist.Bernoulli(0.5).expand([latents]).to_event(1))
        test, other = mechanism(z, u, in_test, direct)
        score = 2 * pyro.deterministic("test", test) + pyro.deterministic("other", other)
        pyro.deterministic("score", score)

    start = time.perf_counter()
    scm = ce.SCM(program, protected="z", output="score", threshold=float(cut(in_test, direct)))
    result = ce.audit(scm, critical="test")
    return result, time.perf_counter() - start


def conic_solve(latents, shared, u_a):
    """The definition as written: Uni((Z, U_a) : (Y, U_b) | X_c) on the unreduced tables."""
    in_test, direct = weights(latents, shared)
    worlds = np.array(list(itertools.product([0, 1], repeat=latents + 1)))
    z, u = worlds[:, 0], worlds[:, 1:]
    test, other = mechanism(z, u, in_test, direct)
    y = 2 * test + other > cut(in_test, direct)
    u_b = [i for i in range(latents) if i not in u_a]
    t, a, b = (
        np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
        for columns in ([z, u[:, list(u_a)]], [y, u[:, u_b]], [test])
    )
    p_ta, p_tb = np.zeros((t.max() + 1, a.max() + 1)), np.zeros((t.max() + 1, b.max() + 1))
    np.add.at(p_ta, (t, a), 1 / len(worlds))
    np.add.at(p_tb, (t, b), 1 / len(worlds))
    start = time.perf_counter()
    return unique_information(p_ta, p_tb), time.perf_counter() - start


def main():
    audit(4, 2)
    small, small_time = min((audit(10, 3) for _ in range(5)), key=lambda run: run[1])
    large, large_time = audit(20, 8)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    best = [int(name[2:-1]) for name in small.split.u_a]
    check, _ = conic_solve(10, 3, best)
    rng, baseline = np.random.default_rng(0), 0.0
    for size in range(11):
        splits = list(itertools.combinations(range(10), size))
        chosen = rng.permutation(len(splits))[:SAMPLED_SPLITS]
        baseline += len(splits) * np.mean([conic_solve(10, 3, splits[i])[1] for i in chosen])

    print(f"baseline, 10 latents: {baseline:.0f} s, from {SAMPLED_SPLITS} splits of each size")
    print(f"10 latents, 3 shared: {small_time:.3f} s, {baseline / small_time:,.0f}x (target 1,000)")
    print(f"  M*_NE {small.non_exempt:.6f}, conic {check:.6f}, U_a {small.split.u_a}")
    print(f"20 latents, 8 shared: {large_time:.1f} s, {large_time / baseline:.3f}x (target 0.1)")
    print(f"  M*_NE {large.non_exempt:.6f}, U_a {large.split.u_a}, converged {large.converged}")
    print(f"  peak memory {memory:.2f} GiB (target 2)")


if __name__ == "__main__":
    main()

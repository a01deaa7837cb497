"""How often the audit of a fitted graph finds masked bias, where there is none and where there is.

Run from the repository's root, with OMP_NUM_THREADS=1: python -m benchmarks.masked_fits RUNS
"""

import sys
import warnings

import numpy as np
import pandas as pd

import causalexempt as ce

#: The people, the levels of the critical feature, and how far the group moves the chance each way.
CASES = [(300, 2, 0), (3000, 2, 0), (1000, 10, 0), (1000, 2, 0.15), (3000, 2, 0.15)]


def verdict(people, levels, effect, seed):
    rng = np.random.default_rng([people, levels, seed])
    z = 1 * (rng.random(people) < 0.4)
    u = rng.binomial(levels - 1, 0.5 + 0.1 * z * (effect == 0))
    chance = 0.25 + 0.5 * u / levels + effect * z * (1 - 2 * (u % 2))
    table = pd.DataFrame({"z": z, "u": u, "y": 1 * (rng.random(people) < chance)})
    edges = [("z", "u"), ("z", "y"), ("u", "y")]
    posterior = ce.fit_graph(
        edges, table, protected="z", output="y", mechanisms={"u": "categorical"}, seed=seed
    )
    return ce.audit(posterior, critical="u", favourable=1, num_draws=40, seed=seed).verdict


if __name__ == "__main__":
    warnings.simplefilter("ignore", ce.CausalExemptWarning)
    for case in CASES:
        verdicts = pd.Series([verdict(*case, seed) for seed in range(int(sys.argv[1]))])
        bias, gap = (verdicts.str.startswith(head).mean() for head in ("Non-exempt", "Unexplained"))
        print(f"{case}: non-exempt bias in {bias:.0%}, a gap in {gap:.0%}", flush=True)

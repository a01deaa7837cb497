"""How often the 95% credible interval of M*_NE holds the truth, and how it narrows with n.

Run from the repository's root: python -m benchmarks.posterior_coverage [MODEL ...]
Every replication simulates a new table from known parameters, fits it and audits the posterior.
"""

import sys
import time
import warnings

import numpy as np

import causalexempt as ce
from tests.fitted_models import CASES

REPLICATIONS, PEOPLE = 50, 1000
# The other sizes. A width varies little between replications, so each has one.
SIZES = (4000, 16_000)


def replicate(name, people, seed):
    """The interval's ends, and whether the fit and the audit converged."""
    make, parameters, _ = CASES[name]
    start = time.process_time()
    table = make().do(parameters).sample(people, seed=seed)[["z", "x1", "x2"]]
    result = ce.audit(ce.fit(make(), table, seed=seed), critical="x1", seed=seed)
    low, high = result.interval("non_exempt")
    print(
        f"{name} n={people} seed={seed} [{low:.5f}, {high:.5f}] converged={result.converged} "
        f"{time.process_time() - start:.0f} s",
        file=sys.stderr,
        flush=True,
    )
    return low, high, result.converged


def report(name):
    _, parameters, oracle = CASES[name]
    truth = oracle(**parameters)
    low, high, converged = np.transpose([replicate(name, PEOPLE, s) for s in range(REPLICATIONS)])
    widths = [np.mean(high - low)]
    widths += [np.ptp(replicate(name, people, 0)[:2]) for people in SIZES]
    slope = np.polyfit(np.log([PEOPLE, *SIZES]), np.log(widths), 1)[0]
    cells = [f"{truth:.4f}", f"{np.sum((low <= truth) & (truth <= high))} of {REPLICATIONS}"]
    cells += [f"{converged.sum():.0f}", ", ".join(f"{w:.4f}" for w in widths), f"{slope:.2f}"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main(names):
    print(f"Targets: 44 of {REPLICATIONS} covered at n = {PEOPLE}, and a slope near -0.5")
    print(f"| Model | Truth | Covered | Converged | Widths at {PEOPLE, *SIZES} | Slope |")
    with warnings.catch_warnings():
        # Unconverged fits are counted instead.
        warnings.simplefilter("ignore", ce.CausalExemptWarning)
        for name in names or CASES:
            report(name)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Sampled audits of random discrete SCMs whose critical features form a chain, against exact ones.

Run from the repository's root: python -m benchmarks.sampled_chains [RUNS]
"""

import sys
import warnings

import numpy as np
from scipy.sparse import csr_array

import causalexempt as ce
from causalexempt.audits.sampling.dual import dual_bound
from causalexempt.information.splits import every_split
from tests.audits.effort import bits_of
from tests.random_scms import CHAIN, random_chain

TOL = 1e-7


def run(seed):
    """The sampled interval, the exact value, and each split's dual bound less its exact value."""
    chain = random_chain(seed)
    values = []
    excesses = []
    for u_a, u_b in every_split(chain.latents):
        p_ta, p_tb = (chain.pair(["z", *u_a], other) for other in (["y", *u_b], CHAIN))
        values.append(ce.unique_information(p_ta, p_tb, TOL).value)
        excesses.append(dual_bound(p_ta, csr_array(p_tb), 1e-3)[0] - values[-1])
    bits = bits_of(chain.scm(), CHAIN, method="sampled", seed=seed)
    return *bits.estimates["non_exempt"].interval(), min(values), max(excesses), bits.converged


def main(runs=200):
    warnings.simplefilter("ignore", ce.CausalExemptWarning)
    low, high, exact, excess, converged = np.transpose([run(seed) for seed in range(runs)])
    covered = (low - TOL <= exact) & (exact <= high + TOL)
    print(f"The interval holds the exact value in {covered.sum()} of {runs} (target 93%)")
    print(f"  {converged.sum():.0f} converged; the median width is {np.median(high - low):.4f}")
    print(f"  the exact value is above 0 in {np.sum(exact > TOL)}")
    print(f"A dual bound exceeds its exact value in {np.sum(excess > TOL)} (target 0)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""How often ``check`` rejects a true model, and one that omits a strong edge from Z.

Run from the repository's root: python -m benchmarks.model_checks [RUNS]
Every run simulates a new table and fits the model to it. The checks do not depend on the sampler,
so the draws come from the normal approximation at the peak, which is several times faster.
"""

import sys

import causalexempt as ce
from tests.inference.checked_models import TRUTH, scm_for, table_from, truth_for

PEOPLE = 1000


def report(program, runs):
    truth, right, wrong = truth_for(program), scm_for(program), scm_for(program, edge=False)
    fitted = fresh = caught = 0
    for seed in range(runs):
        table = table_from(truth, PEOPLE, seed)
        posterior = ce.fit(right, table, method="laplace", seed=seed)
        fitted += posterior.check(seed=seed).rejected
        fresh += posterior.check(table_from(truth, PEOPLE, runs + seed), seed=seed).rejected
        if seed % 5 == 0:
            caught += ce.fit(wrong, table, method="laplace", seed=seed).check(seed=seed).rejected
    cells = [f"{fitted} of {runs}", f"{fresh} of {runs}", f"{caught} of {len(range(0, runs, 5))}"]
    print(f"| {program.__name__} | {' | '.join(cells)} |", flush=True)


def main(runs=20):
    print(f"Rejections, with {PEOPLE:,} people. Targets: at most 10% if true, and all if not")
    print("| Model | True | True, new people | Edge omitted |")
    for program in TRUTH:
        report(program, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

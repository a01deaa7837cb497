"""How often ``check`` rejects a true model, and one that omits a strong edge from Z.

Run from the repository's root: python -m benchmarks.model_checks [RUNS]
Every run simulates a new table and fits the model to it.
"""

import sys
import time
import warnings

import causalexempt as ce
from tests.inference.checked_models import TRUTH, scm_for, table_from, truth_for

PEOPLE = 1000


def report(program, runs):
    truth, right, wrong = truth_for(program), scm_for(program), scm_for(program, edge=False)
    fitted = fresh = caught = unconverged = 0
    fitting = checking = 0.0
    for seed in range(runs):
        table = table_from(truth, PEOPLE, seed)
        start = time.process_time()
        posterior = ce.fit(right, table, seed=seed)
        middle = time.process_time()
        fitted += posterior.check(seed=seed).rejected
        fitting, checking = fitting + middle - start, checking + time.process_time() - middle
        fresh += posterior.check(table_from(truth, PEOPLE, runs + seed), seed=seed).rejected
        unconverged += not posterior.converged
        if seed % 5 == 0:
            caught += ce.fit(wrong, table, seed=seed).check(seed=seed).rejected
    cells = [f"{fitted} of {runs}", f"{fresh} of {runs}", f"{caught} of {len(range(0, runs, 5))}"]
    cells += [str(unconverged), f"{checking / fitting:.2f}"]
    print(f"| {program.__name__} | {' | '.join(cells)} |", flush=True)


def main(runs=30):
    print(f"Rejections, with {PEOPLE:,} people. Targets: at most 10% if true, and all if not")
    print("| Model | True | True, new people | Edge omitted | Unconverged | Time, check / fit |")
    with warnings.catch_warnings():
        # Unconverged fits are counted instead.
        warnings.simplefilter("ignore", ce.CausalExemptWarning)
        for program in TRUTH:
            report(program, runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

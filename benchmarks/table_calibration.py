"""How often ``audit_data`` accuses an innocent model, finds a guilty one, and covers the truth.

Run from the repository's root: python -m benchmarks.table_calibration PEOPLE REPLICATIONS [DESIGN ...]
"""

import sys
import time
from functools import partial

import numpy as np

import causalexempt as ce
from benchmarks import table_designs as designs

EFFECT = 0.02


def report(name, make, truth, people, replications):
    accused = conditional = covered = 0
    start = time.process_time()
    for seed in range(replications):
        table = make(np.random.default_rng([people, seed]), people)
        result = ce.audit_data(
            table, protected="z", output="y", critical=table.columns[2:], seed=seed
        )
        low, high = result.interval("visible_non_exempt")
        accused += result.p_value <= 0.05
        conditional += result.conditional_p_value <= 0.05
        covered += low <= truth <= high
    shares = " | ".join(f"{count / replications:.1%}" for count in (accused, conditional, covered))
    seconds = (time.process_time() - start) / replications
    print(f"| {name} | {people:,} | {replications} | {shares} | {seconds:.2f} |", flush=True)


def main(people, replications, names):
    cases = {make.__name__: (make, 0.0) for make in designs.INNOCENT}
    cases["direct_shift"] = (
        partial(designs.best_rule, direct=designs.direct_shift_for(EFFECT)),
        EFFECT,
    )
    print("| Design | People | Runs | Uni rejected | CMI rejected | Uni covered | Seconds a run |")
    for name in names or cases:
        report(name, *cases[name], people, replications)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

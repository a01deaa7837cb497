"""How often ``audit_data`` accuses an innocent model, finds a guilty one, and covers the truth.

Run from the repository's root: python -m benchmarks.table_calibration PEOPLE RUNS [DESIGN ...]
"""

import sys
import time
from functools import partial

import numpy as np

from benchmarks import table_designs as designs
from causalexempt.observational.assessment import Assessment
from causalexempt.observational.estimates import Estimates
from causalexempt.observational.roles import Roles
from causalexempt.tables.cells import read_cells

EFFECT = 0.02


def estimates(table, seed):
    """What ``audit_data`` finds with its defaults, less the placebo, which doubles the time."""
    critical = tuple(table.columns[2:])
    roles = Roles(
        protected=("z",), output="y", critical=critical, also_given=(), label=None, counts=None
    )
    assessment = Assessment(read_cells(table, roles.columns), roles, "auto", seed)
    return Estimates(assessment.matched(critical, "").matching, assessment.rng).found


def report(name, make, truth, people, replications):
    accused = conditional = covered = 0
    start = time.process_time()
    for seed in range(replications):
        table = make(np.random.default_rng([people, seed]), people)
        found = estimates(table, seed)
        low, high = found["visible_non_exempt"].interval(0.95)
        accused += found["visible_non_exempt"].p_value <= 0.05
        conditional += found["conditional"].p_value <= 0.05
        covered += low <= truth <= high
    shares = " | ".join(f"{count / replications:.1%}" for count in (accused, conditional, covered))
    seconds = (time.process_time() - start) / replications
    print(f"| {name} | {people:,} | {replications} | {shares} | {seconds:.2f} |", flush=True)


def main(people, replications, names):
    cases = {make.__name__: (make, 0.0) for make in [*designs.INNOCENT, *designs.HARD]}
    cases["direct_shift"] = (
        partial(designs.best_rule, direct=designs.direct_shift_for(EFFECT)),
        EFFECT,
    )
    cases["shift_beside_jobs"] = (
        partial(designs.job_codes_and_score, direct=1.5),
        designs.true_unique_beside_jobs(1.5),
    )
    print("| Design | People | Runs | Uni rejected | CMI rejected | Uni covered | Seconds a run |")
    for name in names or cases:
        report(name, *cases[name], people, replications)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

"""How often a sampled audit's 95% intervals hold the truth, and how far off its values are.

Run from the repository's root: python -m benchmarks.sampled_coverage
"""

from importlib import import_module

import numpy as np

import causalexempt as ce
from tests.quadrature import MEASURES, SCENARIOS, two_critical, two_critical_truth

SEEDS = 100
# The reference values have five decimals.
ROUNDING = 5e-6


def report(name, scm, critical, truth):
    results = [ce.audit(scm, critical=critical, seed=seed) for seed in range(SEEDS)]
    cells = []
    for measure, value in zip(MEASURES, truth, strict=True):
        errors = np.abs([getattr(result, measure) - value for result in results])
        low, high = np.transpose([result.interval(measure) for result in results])
        covered = np.sum((low - ROUNDING <= value) & (value <= high + ROUNDING))
        cells.append(f"{covered}, {errors[0]:.4f}, {errors.max():.4f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    print(f"Seeds covered of {SEEDS} (target 90), error at seed 0 (target 0.003), worst error")
    print(f"| Model | {' | '.join(MEASURES)} |")
    for (number, sigma), truth in SCENARIOS.items():
        model = import_module(f"causalexempt.models.scenario{number}")
        report(f"Scenario {number}, sigma {sigma}", model.make(sigma), model.critical, truth)
    report("Two critical features", two_critical(), ["x1", "x2"], two_critical_truth()[0])


if __name__ == "__main__":
    main()

"""How often ``audit_data`` accuses an innocent rule, finds a guilty one, and covers the truth.

Run from the repository's root, on one thread:
    python -m benchmarks.table_calibration PEOPLE RUNS [CASE ...]
A case is a design of ``gap_designs``, with "+" after it for a direct effect, or "bits:" and one of
``table_designs``. The direct effect shrinks with the people, so that power stays in mid-range.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import causalexempt as ce
from benchmarks import gap_designs, table_designs

CORRECT = {"logistic": sm.Logit, "noise": sm.Logit, "linear_pay": sm.OLS}


def audit(people, seed, **options):
    critical = [name for name in people if name.startswith("x")]
    favourable = True if people.y.dtype == bool else None
    roles = {"protected": "z", "output": "y", "critical": critical, "reference": 0}
    return ce.audit_data(people, favourable=favourable, seed=seed, **roles, **options)


def regression_finds(model, people):
    terms = sm.add_constant(people.filter(regex="^[xz]"))
    return model(people.y.astype(float), terms).fit(disp=False).pvalues["z"] <= 0.05


def case(name, people):
    """A function that draws a table, and the true gaps and Uni. NaN is not known."""
    if name.startswith("bits:"):
        make, unique = table_designs.cases()[name[5:]]
        return lambda rng: (make(rng, people), {}), None, unique
    design = getattr(gap_designs, name.removesuffix("+"))
    direct = 12.5 / np.sqrt(people) if name.endswith("+") else 0.0
    return partial(design, n=people, direct=direct), *gap_designs.truth(design, direct)


def report(name, people, runs):
    draw, gaps, unique = case(name, people)
    rows, start = [], time.process_time()
    for seed in range(runs):
        table, options = draw(np.random.default_rng([people, seed]))
        found = audit(table, seed, **options)
        row = {"finding": not found.verdict.startswith("No ")}
        row["cancel"] = "may cancel" in found.verdict
        if gaps is not None:
            own = found.gaps.reindex(gaps.index)
            row["gap"] = gaps.between(own.unexplained_lower, own.unexplained_upper).mean()
            row["bias"] = ((own.unexplained - gaps) / own.standard_error).mean()
        if name.endswith("+") and name[:-1] in CORRECT:
            row["regression"] = regression_finds(CORRECT[name[:-1]], table)
        if not np.isnan(unique):
            low, high = found.interval("visible_non_exempt")
            row |= {"rejected": found.p_value <= 0.05, "unique": low <= unique <= high}
        rows.append(row)
    means = pd.DataFrame(rows).mean()
    shares = [f"{means[own]:.1%}" if own in means else "" for own in COLUMNS]
    seconds = (time.process_time() - start) / runs
    cells = [
        name,
        f"{people:,}",
        str(runs),
        *shares,
        f"{means['bias']:+.2f}" if "bias" in means else "",
    ]
    print(f"| {' | '.join(cells)} | {seconds:.2f} |", flush=True)


COLUMNS = {
    "finding": "Finding",
    "regression": "By the regression",
    "cancel": "Said to cancel",
    "gap": "Gap covered",
    "rejected": "Uni rejected",
    "unique": "Uni covered",
}

if __name__ == "__main__":
    everything = [design.__name__ + end for design in gap_designs.DESIGNS for end in ("", "+")]
    print(f"| Case | People | Runs | {' | '.join(COLUMNS.values())} | Bias in errors | Seconds |")
    for name in sys.argv[3:] or [*everything, *(f"bits:{own}" for own in table_designs.cases())]:
        report(name, int(sys.argv[1]), int(sys.argv[2]))

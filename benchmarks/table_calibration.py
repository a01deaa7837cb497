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
from scipy.special import ndtr

import causalexempt as ce
from benchmarks import gap_designs, table_designs
from causalexempt.estimates.verdict import Conclusion

CORRECT = {"logistic": sm.Logit, "noise": sm.Logit, "linear_pay": sm.OLS}
# A rule on talent, where the critical feature is talent plus the group, has a true gap of
# -P(-1 < talent < 0). A finding there is right, and no accusation of the innocent.
TRUE_GAPS = {"bits:counterfactually_fair": pd.Series({1: ndtr(-1) - 0.5})}
COLUMNS = {
    "finding": "Finding",
    "regression": "By the regression",
    "cancel": "Said to cancel",
    "gap": "Gap covered",
    "rejected": "Uni rejected",
    "unique": "Uni covered",
}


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
        return lambda rng: (make(rng, people), {}), TRUE_GAPS.get(name), unique
    design = getattr(gap_designs, name.removesuffix("+"))
    direct = 12.5 / np.sqrt(people) if name.endswith("+") else 0.0
    return partial(design, n=people, direct=direct), *gap_designs.truth(design, direct)


def report(name, people, runs):
    draw, gaps, unique = case(name, people)
    rows = []
    start = time.process_time()
    for seed in range(runs):
        table, options = draw(np.random.default_rng([people, seed]))
        result = audit(table, seed, **options)
        row = {
            "finding": result.evidence.is_finding,
            "cancel": result.evidence.conclusion is Conclusion.CANCELLING,
        }
        if gaps is not None:
            measured = result.gaps.reindex(gaps.index)
            row["gap"] = gaps.between(measured.unexplained_lower, measured.unexplained_upper).mean()
            row["bias"] = ((measured.unexplained - gaps) / measured.standard_error).mean()
        if name.endswith("+") and name[:-1] in CORRECT:
            row["regression"] = regression_finds(CORRECT[name[:-1]], table)
        if not np.isnan(unique):
            low, high = result.interval("visible_non_exempt")
            row |= {"rejected": result.p_value <= 0.05, "unique": low <= unique <= high}
        rows.append(row)
    means = pd.DataFrame(rows).mean()
    shares = [f"{means[column]:.1%}" if column in means else "" for column in COLUMNS]
    bias = f"{means['bias']:+.2f}" if "bias" in means else ""
    seconds = (time.process_time() - start) / runs
    print(
        f"| {name} | {people:,} | {runs} | {' | '.join(shares)} | {bias} | {seconds:.2f} |",
        flush=True,
    )


if __name__ == "__main__":
    everything = [design.__name__ + end for design in gap_designs.DESIGNS for end in ("", "+")]
    everything += [f"bits:{name}" for name in table_designs.cases()]
    print(f"| Case | People | Runs | {' | '.join(COLUMNS.values())} | Bias in errors | Seconds |")
    for name in sys.argv[3:] or everything:
        report(name, int(sys.argv[1]), int(sys.argv[2]))

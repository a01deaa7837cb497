"""How often an audit of rankings accuses an innocent ranker, and covers the true gap and ratio.

Run from the repository's root, on one thread:
    python -m benchmarks.slates table|model RUNS [DESIGN ...]
People are ranked by a score of the critical ``x`` and of ``w``, which the table does not show. A
"+" after a design makes ``w`` lower in group 1. The truth is simulated with the true odds.
"""

import sys
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import causalexempt as ce

PENALTY = 0.4
TRUTH_PEOPLE = 1_000_000


class Design(NamedTuple):
    """``shift`` is how far group 1 is lower in ``x``, and scores are rounded to a ``step``."""

    slates: int
    sizes: tuple[int, int]
    top: int | None
    shift: float
    step: float = 1e-9


DESIGNS = {
    "pairs": Design(400, (2, 2), 1, 0.0),
    "winner": Design(150, (3, 11), 1, 0.8),
    "tied_exposure": Design(150, (3, 11), None, 0.8, step=1.0),
    "few_large": Design(20, (30, 70), 10, 0.8),
}


def draw(design, penalty, slates, rng):
    """Group 1 is commoner in slates that are large or strong, so places are harder to get."""
    sizes = rng.integers(*design.sizes, slates, endpoint=True)
    slate = np.arange(slates).repeat(sizes)
    strength = rng.normal(size=slates)[slate]
    crowding = 3 * np.log(sizes / np.mean(design.sizes))[slate]
    z = 1 * (rng.random(len(slate)) < expit(strength + crowding - 0.3))
    x = strength - design.shift * z + rng.normal(size=len(z))
    w = strength / 2 - penalty * z + rng.normal(size=len(z))
    return pd.DataFrame({"slate": slate, "z": z, "x": x, "w": w})


def score(people, step):
    return np.round((people["x"] + np.maximum(people["x"], 0) + people["w"]) / step)


def worth(ahead, tied, top):
    """The mean over the places that a person and those who tie with them fill."""
    total = np.zeros(len(ahead))
    for behind in range(int(tied.max()) + 1):
        place = ahead + 1 + behind
        total += (behind <= tied) * (place <= top if top else 1 / np.log2(1 + place))
    return total / (tied + 1)


def truth(design, penalty, source):
    """The gap, and group 1's rate over group 0's."""
    slates = TRUTH_PEOPLE // design.sizes[1] ** 2 * 4
    people = draw(design, penalty, slates, np.random.default_rng(0)).reset_index()
    people["real"] = score(people, design.step)
    people["twin"] = score(people.assign(w=people["w"] + penalty * people["z"]), design.step)
    pairs = people.merge(people, on="slate", suffixes=("", "_rival")).query("index != index_rival")
    for name in ("real", "twin"):
        ahead = np.bincount(pairs["index"], pairs["real_rival"] > pairs[name])
        tied = np.bincount(pairs["index"], pairs["real_rival"] == pairs[name])
        people[name] = worth(ahead, tied, design.top)
    rates = people.groupby("z")["real"].mean()
    pairs = pairs.query("z > z_rival")
    real = people["real"].to_numpy()
    other = real[pairs["index_rival"]]
    if source == "model":
        other = people["twin"].to_numpy()[pairs["index"]]
    weights = expit(design.shift * (pairs["x"] - pairs["x_rival"]))
    weights /= pairs.groupby("index")["z"].transform("size")
    gap = np.average(real[pairs["index"]] - other, weights=weights)
    return gap if penalty else 0.0, rates[1] / rates[0]


def audit(source, design, people, seed):
    roles = {"protected": "z", "critical": "x", "reference": 0, "favourable": "high"}
    roles |= {"slate": "slate", "top": design.top, "seed": seed}
    if source == "model":
        return ce.audit_model(lambda rows: score(rows, design.step), people, **roles)
    return ce.audit_data(people.assign(y=score(people, design.step)), output="y", **roles)


def report(source, name, runs):
    design = DESIGNS[name.removesuffix("+")]
    penalty = PENALTY * name.endswith("+")
    gap, ratio = truth(design, penalty, source)
    rows = []
    start = time.process_time()
    for seed in range(runs):
        people = draw(design, penalty, design.slates, np.random.default_rng([1, seed]))
        result = audit(source, design, people, seed)
        low, high = result.interval("unexplained")
        lower = result.groups["impact_ratio"].idxmin()
        least, most = result.interval("impact_ratio", group=lower)
        covers_ratio = least <= (ratio if lower else 1 / ratio) <= most
        bias = (result.gaps.loc[1, "unexplained"] - gap) / result.gaps.loc[1, "standard_error"]
        rows.append([result.evidence.is_finding, low <= gap <= high, covers_ratio, bias])
    *shares, bias = np.mean(rows, axis=0)
    cells = [name, f"{gap:+.3f}", *(f"{share:.1%}" for share in shares), f"{bias:+.2f}"]
    print(f"| {' | '.join(cells)} | {(time.process_time() - start) / runs:.2f} |", flush=True)


if __name__ == "__main__":
    print(
        "| Design | True gap | Finding | Gap covered | Ratio covered | Bias in errors | Seconds |"
    )
    for name in sys.argv[3:] or [name + end for name in DESIGNS for end in ("", "+")]:
        report(sys.argv[1], name, int(sys.argv[2]))

"""Subgroups, periods and remedies on worlds whose truth is known.

Run from the repository's root, on one thread:
    python -m benchmarks.followups RUNS [CASE ...]
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import causalexempt as ce

ROLES = {"protected": "sex", "output": "pay", "reference": "M", "favourable": "high"}
AMONG = ["age", "tenure", "site", "team", "remote", "grade"]
GRADES = np.arange(5)
NOISE = 4.0


def staff(rng, n, tilt=0.0):
    """Women are in lower grades and have less experience. ``tilt`` moves them up the grades."""
    is_woman = rng.random(n) < 0.45
    grade = np.where(is_woman, rng.choice(5, n, p=mix(tilt - 0.3)), rng.choice(5, n, p=mix(0.0)))
    return pd.DataFrame(
        {
            "sex": np.where(is_woman, "F", "M"),
            "grade": grade,
            "experience": rng.gamma(4, 2.5 - 0.4 * is_woman),
            "age": rng.integers(20, 65, n),
            "tenure": rng.exponential(6, n).round(1),
            "site": rng.choice(["north", "south", "west"], n),
            "team": rng.choice(list("ABCDEFGHIJKLMNOPQRST"), n),
            "remote": rng.random(n) < 0.3,
        }
    )


def mix(tilt):
    return np.exp(tilt * GRADES) / np.exp(tilt * GRADES).sum()


PLANTED = {
    "one cut": lambda people: people.age > 60,
    "two labels": lambda people: people.team.isin(["C", "K"]),
    "two columns": lambda people: (people.site == "west") & (people.age > 51),
}


def subgroup(rng, seed, place):
    """A gap of 1 everywhere. Any that is planted adds seven of its own standard errors."""
    people = staff(rng, 4000)
    is_woman = people.sex == "F"
    inside = PLANTED[place](people) if place else is_woman & False
    # That of the women's mean less the men's, with the men weighted to the women's grades.
    error = NOISE * np.sqrt((1 / 0.45 + 5 * (mix(-0.3) ** 2).sum() / 0.55) / max(inside.sum(), 1))
    penalty = (1 + 7 * error * inside) * is_woman
    people["pay"] = 40 + 8 * people.grade - penalty + rng.normal(0, NOISE, len(people))
    found = ce.subgroups(people, critical="grade", among=AMONG, seed=seed, **ROLES).subgroups
    found = found[found.found]
    if not (place and len(found)):
        return {"found": len(found) > 0}
    named = people.eval(found.rule.iloc[0])
    overlap = (named & inside).sum() / (named | inside).sum()
    return {"found": True, "overlap": overlap, "overlap of 0.7": overlap >= 0.7}


def uniform(rng, seed, kind):
    """The same gap everywhere: 4% of a product of effects, or 5 points of a decision."""
    people = staff(rng, 4000)
    is_woman = people.sex == "F"
    if kind == "per cent":
        people["pay"] = salary(people, rng) * (1 - 0.04 * is_woman)
        roles = ROLES
    else:
        chance = 0.1 + 0.8 * expit(people.experience / 4 - 2.5) - 0.05 * is_woman
        people["pay"] = rng.random(len(people)) < chance
        roles = ROLES | {"favourable": True}
    result = ce.subgroups(people, critical=["grade", "experience"], among=AMONG, seed=seed, **roles)
    return {"found": result.subgroups.found.any()}


def salary(people, rng):
    level = 30_000 * 1.25**people.grade * (1 + 0.02 * np.minimum(people.experience, 15))
    return level * rng.lognormal(-(0.08**2) / 2, 0.08, len(people))


def period(rng, n, tilt, slope, name):
    people = staff(rng, n, tilt)
    pay = 40 + 8 * people.grade - slope * people.grade * (people.sex == "F")
    return people.assign(pay=pay + rng.normal(0, NOISE, n), period=name)


def steady(rng, seed):
    people = pd.concat([period(rng, 500, 0.0, 1.0, month) for month in range(36)])
    result = ce.compare_periods(people, period="period", critical="grade", seed=seed, **ROLES)
    return {"any alarm": result.periods.alarm.any()}


def moved(rng, seed, tilt, slope):
    """The gap in a grade is ``slope`` times the grade. It was 1, and the tilt was 0."""
    people = pd.concat([period(rng, 2000, 0.0, 1.0, 0), period(rng, 2000, tilt, slope, 1)])
    result = ce.compare_periods(people, period="period", critical="grade", seed=seed, **ROLES)
    before, after = mix(-0.3) @ GRADES, mix(tilt - 0.3) @ GRADES
    truths = {"rule": (1 - slope) * after, "population": before - after}
    row = result.periods.loc[1, "F"]
    covers = {name: row[f"{name}_lower"] <= truths[name] <= row[f"{name}_upper"] for name in truths}
    return covers | {"alarm": row.alarm}


def remedied(rng, seed):
    people = staff(rng, 1000)
    fair = salary(people, rng)
    is_woman = people.sex == "F"
    people["pay"] = fair * (1 - 0.04 * is_woman)
    result = ce.remedy(people, critical=["grade", "experience"], seed=seed, **ROLES)
    low, high = result.interval("cost")
    return {
        "cost covered": low <= 0.04 * fair[is_woman].sum() <= high,
        "gap before": result.before.evidence.leading is not None,
        "gap after": result.after.evidence.leading is not None,
        "any finding after": result.after.evidence.is_finding,
    }


CASES = {
    "same": lambda rng, seed: subgroup(rng, seed, None),
    "same_per_cent": lambda rng, seed: uniform(rng, seed, "per cent"),
    "same_decision": lambda rng, seed: uniform(rng, seed, "decision"),
    "one_cut": lambda rng, seed: subgroup(rng, seed, "one cut"),
    "two_labels": lambda rng, seed: subgroup(rng, seed, "two labels"),
    "two_columns": lambda rng, seed: subgroup(rng, seed, "two columns"),
    "steady": steady,
    "rule_moves": lambda rng, seed: moved(rng, seed, 0.0, 1.8),
    "people_move": lambda rng, seed: moved(rng, seed, 0.5, 1.0),
    "both_move": lambda rng, seed: moved(rng, seed, 0.5, 1.8),
    "remedy": remedied,
}


if __name__ == "__main__":
    runs = int(sys.argv[1])
    for name in sys.argv[2:] or CASES:
        start = time.process_time()
        rows = [CASES[name](np.random.default_rng([1, seed]), seed) for seed in range(runs)]
        shares = pd.DataFrame(rows).astype(float).mean()
        figures = ", ".join(f"{figure} {share:.1%}" for figure, share in shares.items())
        print(f"{name}: {figures}; {(time.process_time() - start) / runs:.2f} s", flush=True)

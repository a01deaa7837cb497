"""Small tables whose answers follow from their formulas."""

from functools import cache

import numpy as np
import pandas as pd

import causalexempt as ce

ROLES = {"protected": "sex", "critical": "grade", "reference": "M"}


def staff(count=1200, seed=0):
    """Grade has nothing to do with sex. 20% of women play golf, and 80% of men."""
    rng = np.random.default_rng(seed)
    female = rng.random(count) < 0.5
    golf = 1 * (rng.random(count) < np.where(female, 0.2, 0.8))
    sex = np.where(female, "F", "M")
    return pd.DataFrame({"sex": sex, "grade": rng.integers(3, size=count), "golf": golf})


def pay(x):
    return x["grade"] + 2.0 * x["golf"]


def audit(model, people, **options):
    """The bits get few people, unless a test gives its own ``tol``."""
    return ce.audit_model(model, people, **ROLES | {"tol": 0.2} | options)


@cache
def audit_of_pay():
    return audit(pay, staff())


def stratified(people, outcome, weights=1.0, group="F"):
    """The group's mean, less that of men of the same grade."""
    table = people.assign(weight=weights, total=weights * np.asarray(outcome, float))
    sums = table.groupby(["sex", "grade"])[["weight", "total"]].sum()
    means = sums["total"] / sums["weight"]
    return np.average(means[group] - means["M"], weights=sums["weight"][group])


class Recorder:
    """A model that keeps every row that it is given."""

    def __init__(self, model):
        self.model = model
        self.frames = []

    def __call__(self, people):
        self.frames.append(people)
        return self.model(people)

    @property
    def rows(self):
        return pd.concat(self.frames, ignore_index=True)

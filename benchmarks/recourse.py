"""Recourse against a closed form, a fine grid and the true model, and its speed.

Run from the repository's root, on one thread:
    OMP_NUM_THREADS=1 python -m benchmarks.recourse linear|grid|fits COUNT
    OMP_NUM_THREADS=1 python -m benchmarks.recourse speed DATA_FOLDER [Loans] [Adult]
"""

import sys
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.optimize import linprog
from scipy.special import ndtri

import causalexempt as ce
from benchmarks import engine
from tests.loan_model import loan

NAMES = ["x0", "x1", "x2", "x3"]
LOAN = ["G", "A", "E", "L", "D", "I", "S"]
RANGES = {"E": (-0.5, 0.5), "L": (-10, 8), "I": (-6, 8), "S": (-15, 15)}


def linear_ratios(seed, people, noise=0.0):
    """Each cost over the true least, in a random linear model whose score has this much noise.

    With some sites set, the score is linear in their changes, so the least is a linear program's.
    """
    rng = np.random.default_rng(seed)
    edges = np.tril(rng.normal(0, 0.6, (4, 4)), -1)
    weights = rng.normal(size=4)
    prices = rng.uniform(0.5, 2, 4)

    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        x = []
        for name, row in zip(NAMES, edges.tolist(), strict=True):
            mean = 0.5 * z + sum(edge * parent for edge, parent in zip(row, x, strict=False))
            x.append(pyro.sample(name, dist.Normal(mean, 1.0)))
        score = sum(weight * value for weight, value in zip(weights.tolist(), x, strict=True))
        if noise:
            score = score + pyro.sample("luck", dist.Normal(0.0, noise))
        pyro.deterministic("score", score)

    scm = ce.SCM(program, protected="z", output="score", threshold=2)
    table = scm.sample(20 * people, seed).query("decision == 0")[["z", *NAMES]]
    table = table[table[NAMES] @ weights < 2].head(people)
    costs = dict(zip(NAMES, prices, strict=True))
    plans = ce.recourse(scm, table, actions=dict.fromkeys(NAMES, (-2, 2)), costs=costs).plans
    least = np.full(len(table), np.inf)
    for chosen in (list(some) for size in range(1, 5) for some in combinations(range(4), size)):
        cut = edges.copy()
        cut[chosen] = 0
        effects = (weights @ np.linalg.inv(np.eye(4) - cut))[chosen]
        for person, x in enumerate(table[NAMES].to_numpy()):
            now = x[chosen]
            # The unknowns are each site's rise, and then its fall.
            ends = np.concatenate([np.c_[-2 - now, 2 - now], np.c_[now - 2, now + 2]]).clip(0)
            lack = 2 + ndtri(0.9) * noise - weights @ x
            best = linprog([*prices[chosen]] * 2, [[*-effects, *effects]], [-lack], bounds=ends)
            if best.success:
                least[person] = min(least[person], best.fun)
    return ratios(plans["cost"].to_numpy(), least)


def ratios(found, least):
    """It is 1 where both say that there is no plan."""
    with np.errstate(invalid="ignore"):
        return np.where(found == least, 1, found / least)


def loan_gain(person, do):
    """The loan model's counterfactual, by hand. The loan is granted if this is above 0."""
    g, _, e, amount, duration, income, savings = (np.asarray(person[name]) for name in LOAN)

    def set_or(name, natural):
        return np.where(np.isnan(do.get(name, np.nan)), natural, do.get(name, np.nan))

    new_amount = set_or("L", amount)
    new_income = set_or("I", income + g * (set_or("E", e) - e))
    new_savings = set_or("S", savings + 1.5 * (new_income.clip(0) - income.clip(0)))
    new_duration = duration + new_amount - amount
    return new_income + new_savings + new_income * new_savings - new_amount - new_duration


@cache
def loans():
    return ce.SCM(loan, protected="G", output="score", threshold=0.5)


def grid_ratios(people, points=101):
    """Each cost over the best of a grid on three actions, each of which may be left alone."""
    table = loans().sample(10 * people).query("decision == 0")[LOAN].head(people)
    actions = {name: RANGES[name] for name in "LIS"}
    result = ce.recourse(loans(), table, actions=actions)
    least = []
    for _, person in table.iterrows():
        axes = [
            [np.nan, np.clip(person[name], *ends), *np.linspace(*ends, points)]
            for name, ends in actions.items()
        ]
        do = dict(zip(actions, np.meshgrid(*axes, sparse=True), strict=True))
        cost = sum(result.costs[name] * np.nan_to_num(abs(do[name] - person[name])) for name in do)
        least.append(cost[loan_gain(person, do) > 0].min(initial=np.inf))
    return ratios(result.plans["cost"].to_numpy(), np.array(least))


def unfitted_loan():
    """The loan model's mechanisms of D, I and S, with unknown coefficients and noise."""

    def regression(name, *terms):
        prior = dist.Normal(torch.zeros(len(terms) + 1), 5.0).to_event(1)
        base, *slopes = pyro.sample(f"b_{name}", prior)
        mean = base + sum(slope * term for slope, term in zip(slopes, terms, strict=True))
        spread = pyro.sample(f"sd_{name}", dist.LogNormal(1.0, 1.0))
        return pyro.sample(name, dist.Normal(mean, spread))

    g = pyro.sample("G", dist.Bernoulli(0.5))
    a = pyro.sample("A", dist.Normal(0.0, 11.0))
    e = pyro.sample("E", dist.Normal(0.0, 0.15))
    amount = pyro.sample("L", dist.Normal(0.0, 3.0))
    duration = regression("D", a, g, amount)
    income = regression("I", a, g, g * e)
    savings = regression("S", income.clamp(min=0))
    pyro.deterministic("gain", income + savings + income * savings - amount - duration)


@cache
def unfitted_loans():
    parameters = [f"{kind}_{name}" for name in "DIS" for kind in ("b", "sd")]
    return ce.SCM(unfitted_loan, protected="G", output="gain", threshold=0, parameters=parameters)


def successes(seed, people=50, rows=250):
    """For one fit, whether each plan works in the true model, and the chance that it reported."""
    table = loans().sample(rows + 10 * people, seed)
    posterior = ce.fit(unfitted_loans(), table[LOAN].head(rows), method="laplace", seed=seed)
    table = table[rows:].query("decision == 0")[LOAN].head(people)
    # Savings are no action here, so that every plan rests on a fitted mechanism.
    actions = {name: RANGES[name] for name in "ELI"}
    plans = ce.recourse(posterior, table, actions=actions, seed=seed).plans
    works = loan_gain(table, {name: plans[f"do_{name}"].to_numpy() for name in actions}) > 0
    planned = np.isfinite(plans["cost"].to_numpy())
    return works[planned], plans["chance"].to_numpy()[planned]


def show(name, found):
    quantiles = np.quantile(found, [0, 0.5, 0.99, 1], method="nearest")
    print(f"{name}: {len(found)} people; least, median, 99% and most {quantiles.round(4)}")


def linear(count):
    for noise in (0.0, 1.0):
        found = np.concatenate([linear_ratios(seed, 20, noise) for seed in range(int(count))])
        show(f"Noise {noise}, {np.mean(abs(found - 1) < 0.01):.1%} within 1%", found)


def grid(count):
    show("Loans", grid_ratios(int(count), 201))


def fits(count):
    figures = []
    for seed in range(int(count)):
        figures.append([part.mean() for part in successes(seed)])
        print(seed, np.round(figures[-1], 3), flush=True)
    worked, reported = np.mean(figures, axis=0)
    error = np.std(figures, axis=0, ddof=1)[0] / np.sqrt(len(figures))
    print(f"Worked for {worked:.1%} (standard error {error:.1%}), and reported {reported:.1%}")


def speed(folder, *names):
    engine.FOLDER = Path(folder)
    table = loans().sample(20_000)
    model = engine.trees(table, LOAN[1:], "decision")
    scm = loans().with_predictor(model, features=LOAN[1:], threshold=0.5)
    cases = {"Loans": (scm, scm.sample(5000, 1).query("decision == 0")[LOAN], RANGES, "I")}
    table, model = engine.adult_table()
    audit = ce.audit_model(model, table, protected="sex", critical="education-num", threshold=0.5)
    table = table.dropna(subset="occupation")
    actions = {"age": (17, 70), "education-num": (1, 16), "hours-per-week": (10, 60)}
    actions["occupation"] = list(table["occupation"].cat.categories)
    cases["Adult"] = audit.posterior, table[["sex", *engine.ADULT]], actions, "education-num"
    for name in names or cases:
        scm, people, actions, critical = cases[name]
        asked = {"people": people.head(1000), "actions": actions, "critical": critical}
        seconds, result = engine.timed(lambda scm=scm, asked=asked: ce.recourse(scm, **asked))
        needy = result.plans.query("0 < cost < inf")
        said = f"{len(needy)} plans, {result.draws} draws, mean chance {needy['chance'].mean():.3f}"
        engine.show(name, seconds, 5, said)


if __name__ == "__main__":
    {case.__name__: case for case in (linear, grid, fits, speed)}[sys.argv[1]](*sys.argv[2:])

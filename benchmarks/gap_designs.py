"""Worlds whose unexplained gap is known. Group 0 is the reference.

Each takes a generator, a number of people and a ``direct`` effect of the group, which is 0 for an
innocent rule. It returns a table, whose critical features start with x, and the audit's options.
Two further columns are for the truth alone: ``effect`` is E[y | x, z] - E[y | x, 0], and
``propensity`` is P(z = 1 | x), where there are two groups.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from tests.oracle import unique_information


def table(x, z, y, effect, propensity, **more):
    columns = {f"x{at}": column for at, column in enumerate(np.reshape(x, (len(z), -1)).T)}
    hidden = {"effect": effect, "propensity": propensity}
    return pd.DataFrame({"z": z.astype(int), "y": y} | columns | more | hidden)


def decided(rng, x, propensity, chance, **more):
    """``chance(z)`` is P(y | x, z)."""
    z = rng.random(len(x)) < propensity
    return table(x, z, rng.random(len(x)) < chance(z), chance(z) - chance(0), propensity, **more)


def logistic(rng, n, direct):
    x = rng.normal(size=(n, 3))
    merit = x @ [0.8, 0.5, -0.3]
    propensity = expit(x @ [-0.5, -0.3, 0.2] - 0.4)
    return decided(rng, x, propensity, lambda z: expit(merit - direct * z)), {}


def nonlinear(rng, n, direct):
    a, b, c = (x := rng.normal(size=(n, 3))).T
    propensity = expit(0.5 * np.sin(2 * a) + 0.5 * np.tanh(b * c) + 0.6 * (np.abs(b) - 0.8))
    merit = np.sin(2 * a) + 0.7 * b * c + 0.5 * (b**2 - 1)
    return decided(rng, x, propensity, lambda z: expit(merit - direct * z)), {}


def thresholds(rng, n, direct):
    """Two cuts must both be passed, and a tenth of the decisions go the other way."""
    x = rng.normal(size=(n, 3))

    def chance(z):
        return 0.1 + 0.8 * ((x[:, 0] > direct * z - 0.3) & (x[:, 1] < 0.8))

    return decided(rng, x, expit(x @ [-0.6, 0.5, 0.2]), chance), {}


def policy(rng, n, direct):
    """A credit policy with an exception and no noise. The groups' mix jumps at two of its cuts."""
    score, debt, deposit, _ = (x := rng.uniform(size=(n, 4))).T

    def chance(z):
        usual = (score > 0.35 + direct * z / 4) & (debt < 0.7)
        return 1.0 * (usual | (deposit > 0.85) & (score > 0.15))

    return decided(rng, x, 0.2 + 0.25 * (score < 0.35) + 0.25 * (debt > 0.7), chance), {}


def poor_overlap(rng, n, direct):
    """A fifth of the group has a propensity over 0.95."""
    x = rng.normal(size=(n, 2))
    return decided(rng, x, expit(-2.5 * x[:, 0]), lambda z: expit(x @ [1.0, 0.5] - direct * z)), {}


def noise(rng, n, direct):
    """The critical features say nothing of the group."""
    x = rng.normal(size=(n, 3))
    return decided(rng, x, np.full(n, 0.5), lambda z: expit(0.6 * x[:, 0] - direct * z)), {}


def grades(rng, n, direct):
    """The same with one discrete feature, and so with exact strata."""
    x = rng.integers(10, size=n)
    return decided(rng, x, np.full(n, 0.5), lambda z: expit(x / 5 - 1 - direct * z)), {}


def job_codes(rng, n, direct):
    """Pay by 80 jobs, numbered at random, and by tenure. Better paid jobs have fewer of group 1."""
    level = rng.permutation(np.linspace(-1, 1, 80))
    job, tenure = rng.integers(80, size=n), rng.exponential(size=n)
    z = rng.random(n) < (propensity := 0.5 - 0.3 * level[job])
    pay = 50 + 12 * level[job] + 4 * np.sqrt(tenure) + 6 * rng.normal(size=n) - 6 * direct * z
    return table(np.column_stack([job, tenure]), z, pay, -6 * direct * z, propensity), {}


def linear_pay(rng, n, direct):
    x = rng.normal(size=(n, 2))
    z = rng.random(n) < (propensity := expit(x @ [-0.5, -0.3]))
    pay = 50 + x @ [8, 4] + 10 * (rng.normal(size=n) - direct * z / 2)
    return table(x, z, pay, -5 * direct * z, propensity), {}


def heavy_tailed_pay(rng, n, direct):
    x = rng.normal(size=(n, 2))
    z = rng.random(n) < (propensity := expit(x @ [-0.5, -0.3]))
    scale, factor = np.exp(3 + x @ [0.4, 0.2]), np.exp(-direct * z / 2)
    pay = scale * factor * rng.lognormal(-(0.9**2) / 2, 0.9, n)
    return table(x, z, pay, scale * (factor - 1), propensity), {}


def commission(rng, n, direct):
    """A region's rate times sales. The group sells less, and most of all where the rate is low."""
    level = np.sin(np.arange(60))
    region = rng.integers(60, size=n)
    z = rng.random(n) < expit(-0.8 * level[region])
    sales = rng.lognormal(-0.5 * z * (level[region] < 0), 0.4)
    scale, factor = np.exp(0.5 * level[region]) * sales, np.exp(-direct * z / 10)
    pay = scale * factor * rng.normal(1, 0.08, n)
    people = table(sales[:, None], z, pay, scale * (factor - 1), np.nan)
    return people.assign(x_region=pd.Categorical(region)), {}


def premium(rng, n, direct):
    """A base by vehicle, times loadings for age and mileage, with a floor."""
    vehicle = rng.integers(90, size=n)
    base = np.exp(0.4 * np.cos(vehicle**2))
    z = rng.random(n) < expit(2 * (base - 1.2))
    age = rng.uniform(18, 75, n) - 6 * z * (base > 1)
    miles = rng.gamma(4, 2 + 0.6 * z)
    scale = np.maximum(base * (1 + 2 * np.exp(-(age - 12) / 12)) * (0.6 + miles / 20), 1)
    factor = np.exp(direct * z / 10)
    price = scale * factor * rng.normal(1, 0.05, n)
    people = table(np.c_[age, miles], z, price, scale * (factor - 1), np.nan)
    return people.assign(x_vehicle=pd.Categorical(vehicle)), {}


def overtime(rng, n, direct):
    """A grade's salary, and its hourly rate for overtime, which the group gets less of."""
    grade = rng.integers(40, size=n)
    salary = 30 + 0.03 * ((7 * grade) % 40) ** 2
    z = rng.random(n) < expit((45 - salary) / 20 - 0.4)
    hours = (rng.random(n) < 0.7 - 0.3 * z) * rng.gamma(2, 80 - 25 * z * (salary < 45))
    scale = salary * (1 + 1.5 * hours / 2000)
    factor = np.exp(-direct * z / 10)
    pay = scale * factor * rng.normal(1, 0.04, n)
    people = table(hours[:, None], z, pay, scale * (factor - 1), np.nan)
    return people.assign(x_grade=pd.Categorical(grade)), {}


def bonus(rng, n, direct):
    """A grade's salary, and a share of each office's profit that rises with the hours billed."""
    grade = rng.integers(12, size=n)
    office = rng.integers(30, size=n)
    share = 0.02 * np.exp(np.cos(2 * office))
    z = rng.random(n) < expit(0.8 - grade / 6 - 10 * share)
    billed = rng.gamma(5, 280 - 60 * z * (share > 0.02))
    variable = share * billed
    factor = np.exp(-direct * z / 10)
    scale = 40 + 0.6 * grade**2 + variable
    pay = factor * (scale + variable * rng.normal(0, 0.1, n))
    people = table(billed[:, None], z, pay, scale * (factor - 1), np.nan)
    return people.assign(x_grade=grade, x_office=pd.Categorical(office)), {}


def fares(rng, n, direct):
    """A city's booking fee, and a rate by vehicle for distance, with a surge by the hour."""
    city = rng.integers(15, size=n)
    vehicle = rng.integers(4, size=n)
    z = rng.random(n) < expit(np.sin(city) - 0.3 * vehicle)
    hour = rng.uniform(0, 24, n) ** (1 - 0.1 * z)
    miles = rng.lognormal(1.5 + 0.3 * z, 0.6)
    scale = 4 + 2 * np.cos(5 * city) + (1 + vehicle / 2) * miles * (1.3 + 0.3 * np.sin(hour / 3))
    factor = np.exp(direct * z / 10)
    fare = scale * factor * rng.normal(1, 0.06, n)
    people = table(np.c_[miles, hour], z, fare, scale * (factor - 1), np.nan)
    return people.assign(x_city=pd.Categorical(city), x_vehicle=pd.Categorical(vehicle)), {}


def credit_line(rng, n, direct):
    """A power of income, times a step for the score and a branch's factor, with a cap."""
    branch = rng.integers(25, size=n)
    z = rng.random(n) < expit(np.cos(3 * branch) - 0.6)
    income = rng.lognormal(4 - 0.35 * z, 0.5 + 0.1 * z)
    score = rng.normal(700 - 30 * z, 50)
    step = np.select([score > 740, score > 660], [2.0, 1.4], 1.0)
    scale = np.minimum(income**0.8 * step * (1 - 0.2 * np.cos(3 * branch)), 90)
    factor = np.exp(-direct * z / 5)
    line = scale * factor * rng.lognormal(-(0.15**2) / 2, 0.15, n)
    people = table(np.c_[income, score], z, line, scale * (factor - 1), np.nan)
    return people.assign(x_branch=pd.Categorical(branch)), {}


def triage(rng, n, direct):
    """A referral, from the worse of two readings, or from their ratio among the old."""
    age = rng.uniform(20, 90, n)
    readings = rng.lognormal(0, 0.4, (n, 2)) * (0.7 + age[:, None] / 150)
    ratio = readings[:, 0] / readings[:, 1]
    urgency = np.where(age > 70, 2 * abs(np.log(ratio)), readings.max(axis=1) - 0.6)
    propensity = expit(1.2 * (readings[:, 0] - 1.2) - (age - 55) / 30 - 0.5)
    features = np.c_[age, readings]
    return decided(rng, features, propensity, lambda z: expit(4 * urgency - 3 - direct * z)), {}


def rent(rng, n, direct):
    """A district's price for each square metre, less for large flats and long tenure."""
    district = rng.integers(15, size=n)
    price = 9 + (5 * district) % 15
    z = rng.random(n) < expit((15 - price) / 5 - 0.8)
    area = rng.gamma(9, 8 - z)
    years = rng.poisson(6 - 2 * z)
    scale = price * area**0.85 * np.maximum(1 - 0.03 * years, 0.75)
    factor = np.exp(direct * z / 10)
    paid = np.round(scale * factor * rng.normal(1, 0.08, n), -1)
    people = table(np.c_[area, years], z, paid, scale * (factor - 1), np.nan)
    return people.assign(x_district=pd.Categorical(district)), {}


def six_groups(rng, n, direct):
    """The direct effect is against every second group."""
    x, sizes = rng.normal(size=(n, 2)), np.log([0.4, 0.25, 0.15, 0.1, 0.06, 0.04])
    chances = softmax(sizes + np.outer(x[:, 0], [0, -0.5, 0.3, -0.4, 0.5, -0.6]), axis=1)
    z = (rng.random((n, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    fair, own = (expit(x @ [0.9, 0.4] - shift) for shift in (0, direct * (z % 2)))
    return table(x, z, rng.random(n) < own, own - fair, np.nan), {}


def weights(rng, n, direct):
    """People who were refused are sampled at a third of the rate, and more so in group 1."""
    people, _ = logistic(rng, 6 * n, direct)
    kept = np.where(people.y, 1, 1 / (3 + people.z)) * (0.6 + 0.4 * (people.x0 > 0))
    people["w"] = 1000 / kept
    return people[rng.random(len(people)) < kept].head(n), {"weights": "w"}


def clusters(rng, n, direct):
    """People apply from one to nine times, and keep their group and some unseen merit."""
    person = np.repeat(np.arange(n), rng.integers(1, 10, size=n))[:n]
    stable, unseen, drawn = rng.normal(size=n)[person], rng.normal(size=n)[person], rng.random(n)
    x = np.column_stack([stable, rng.normal(size=n)])
    z = drawn[person] < (propensity := expit(-0.6 * stable))
    merit, shift = x @ [0.6, 0.4], direct * z / 1.2
    y = merit - shift + unseen + rng.normal(size=n) > 0
    effect = ndtr((merit - shift) / np.sqrt(2)) - ndtr(merit / np.sqrt(2))
    return table(x, z, y, effect, propensity, person=person), {"cluster": "person"}


def probabilities(rng, n, direct):
    """The group is known by a calibrated chance, and its effect varies with a feature."""
    x = rng.normal(size=(n, 2))
    q = expit(2.5 * rng.normal(size=n) - 0.8 * x[:, 0] - 1)
    merit = x @ [0.8, 0.4]
    people = decided(rng, x, q, lambda z: expit(merit - direct * z * (1 + x[:, 1] / 2)), q1=q)
    return people.assign(q0=1 - q), {"group_probabilities": {0: "q0", 1: "q1"}}


DESIGNS = [
    *(logistic, linear_pay, nonlinear, thresholds, poor_overlap, job_codes, heavy_tailed_pay),
    *(policy, six_groups, weights, clusters, probabilities, noise, grades, commission, premium),
    *(overtime, bonus, fares, credit_line, triage, rent),
]


def truth(design, direct):
    """Each group's unexplained gap, and Uni where there are two known groups, from many people."""
    people, options = design(np.random.default_rng(0), 2_000_000 if direct else 1000, direct)
    mass = people.get("w", pd.Series(1.0, people.index))
    gaps = ((people.effect * mass).groupby(people.z).sum() / mass.groupby(people.z).sum())[1:]
    if "group_probabilities" in options or (direct and people.propensity.isna().any()):
        return gaps, np.nan
    if not direct:
        return gaps, 0.0
    y = people.y if people.y.dtype == bool else pd.qcut(people.y, 10, labels=False)
    strata = (people.propensity.rank(method="min") * 100 / len(people)).astype(int)
    tables = (mass.groupby([people.z, own]).sum().unstack(fill_value=0) for own in (y, strata))
    return gaps, max(unique_information(*(own.to_numpy() / mass.sum() for own in tables)), 0.0)

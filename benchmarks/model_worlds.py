"""Worlds in which a trained model's gap, its proxies and who is lowered are all known.

A world draws the group and the critical features, and then the other features given those. A twin
has the same noise and critical features, in group 0. Where ``effect`` is 0 the model is innocent.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True, eq=False)
class World:
    held: Callable
    rest: Callable
    model: Callable
    critical: tuple
    #: By the name of each row of the proxies, its columns.
    players: dict
    people: int = 2000
    effect: float = 1.0
    options: dict = field(default_factory=dict)
    #: Makes the table that the auditor gets from a population of four times its size.
    observed: Callable | None = None

    def population(self, count, seed):
        held = self.held(count, np.random.default_rng([seed, 0]))
        return self.completed(held, held["g"].to_numpy(), [seed, 1])

    def completed(self, held, groups, seed):
        return held.assign(**self.rest(held, self.effect * groups, np.random.default_rng(seed)))

    def table(self, seed):
        if self.observed is None:
            return self.population(self.people, seed)
        return self.observed(
            self.population(4 * self.people, seed), np.random.default_rng([seed, 2])
        )

    def arguments(self):
        features = [*self.critical, *(name for names in self.players.values() for name in names)]
        roles = {"protected": "g", "critical": self.critical, "reference": 0, "features": features}
        return roles | self.options


@cache
def truth(world, count=10**6):
    """By group: the gap, the share who are lowered, and each feature's Shapley share."""
    held = world.held(count, np.random.default_rng(1))
    found = {}
    for group in range(1, held["g"].max() + 1):
        people = held[held["g"] == group].reset_index(drop=True)
        real = world.completed(people, people["g"].to_numpy(), 2)
        twins = world.completed(people, 0 * people["g"].to_numpy(), 2)
        lending = 0 * people["g"].to_numpy()
        if "chance" in people:
            # With probable groups, anyone with the same critical features may lend.
            lending = 1 * (
                np.random.default_rng(3).random(len(people)) < people["chance"].to_numpy()
            )
        donors = world.completed(people, lending, 4)

        @cache
        def left(swapped, real=real, twins=twins, donors=donors):
            lent = {name: donors[name] for player in swapped for name in world.players[player]}
            return np.mean(
                1.0 * world.model(real.assign(**lent)) - world.model(twins.assign(**lent))
            )

        orders = list(permutations(world.players))
        shares = dict.fromkeys(world.players, 0.0)
        for order in orders:
            for at, player in enumerate(order):
                step = left(frozenset(order[:at])) - left(frozenset(order[: at + 1]))
                shares[player] += step / len(orders)
        lowered = np.mean(1.0 * world.model(real) < world.model(twins))
        found[group] = {"gap": left(frozenset()), "lowered": lowered, "shares": shares}
    return found


def alone(*names):
    return {name: (name,) for name in names}


def choice(rng, *utilities):
    columns = np.column_stack(np.broadcast_arrays(*utilities))
    return (columns + rng.gumbel(size=columns.shape)).argmax(axis=1)


# Eight credit features, on which the groups are 0.3 to 0.8 standard deviations apart.
CREDIT = ("score", "income", "dti", "ltv", "tenure", "lates", "util", "savings")


def borrowers(count, rng, share=0.3):
    group = 1 * (rng.random(count) < share)
    noise = 0.85 * rng.normal(size=(8, count)) * (1 + 0.15 * group) + 0.5 * rng.normal(size=count)
    standing = noise - np.outer([0.8, 0.6, 0.4, 0.6, 0.3, 0.5, 0.5, 0.7], group)
    shapes = {
        "score": lambda u: np.clip(720 + 55 * u, 300, 850).round(),
        "income": lambda u: np.exp(4.2 + 0.6 * u).round(1),
        "dti": lambda u: (100 * expit(-0.7 - 0.45 * u)).round(1),
        "ltv": lambda u: (100 * expit(1.2 - 0.7 * u)).round(1),
        "tenure": lambda u: np.exp(1.4 + 0.8 * u).round(1),
        "lates": lambda u: rng.poisson(np.exp(-0.8 - 0.7 * u)),
        "util": lambda u: expit(-0.6 - u).round(3),
        "savings": lambda u: np.exp(2.5 + 1.2 * u).round(1),
    }
    columns = {name: shapes[name](u) for name, u in zip(CREDIT, standing, strict=True)}
    return pd.DataFrame({"g": group} | columns)


def habits(x, z, rng):
    credit = (x["score"] - 700) / 55
    noise = rng.normal(size=(2, len(x)))
    channel = choice(rng, 0, credit / 2, 2 * x["util"] - 1.2 + 0.6 * z)
    return {
        "accounts": np.floor(np.exp(1 + 0.3 * credit + 0.4 * noise[0]) * (x["income"] / 60) ** 0.2),
        "rent": (x["income"] ** 0.6 * np.exp(0.3 * (noise[1] - z))).round(2),
        "channel": pd.Categorical.from_codes(channel, ["branch", "web", "broker"]),
    }


def lender(x):
    points = (x["score"] - 700) / 55 - (x["dti"] - 35) / 15 - (x["ltv"] - 78) / 25
    points += 0.8 * (np.log(x["income"]) - 4) + 0.25 * (np.log1p(x["savings"]) - 2.5)
    points += 0.2 * np.log1p(x["tenure"]) - 0.4 * x["lates"] - 1.5 * (x["util"] - 0.4)
    points += 0.15 * x["accounts"] + 1.2 * np.log(x["rent"] / 11) - 0.8 * (x["channel"] == "broker")
    return (points > -0.3) & (x["dti"] < 50) & (x["score"] >= 620)


# Two critical features, a test and years of service.
def applicants(count, rng, groups=None):
    if groups is None:
        groups = 1 * (rng.random(count) < 0.35)
    behind = groups / max(groups.max(), 1)
    years = np.exp(rng.normal(1 - 0.3 * behind, 0.5))
    return pd.DataFrame({"g": groups, "test": rng.normal(-0.7 * behind), "years": years})


def gains(x, z, rng):
    """Mostly 0, and otherwise often exactly 5,000."""
    uniform = rng.random((2, len(x)))
    amount = np.where(uniform[1] < 0.5 - 0.35 * z, 5000, rng.lognormal(8.5, 1, len(x)).round())
    return {"gain": amount * (uniform[0] < expit(-0.8 + 0.5 * (x["test"] - z)))}


def by_gain(x):
    points = 0.3 * (x["gain"] > 0) + 2 * x["gain"].between(4990, 5010)
    return x["test"] + 0.2 * x["years"] + points > 1


def distances(x, z, rng):
    """6% of the group live very far away, and 1% of the reference."""
    is_far = rng.random(len(x)) < 0.01 + 0.05 * z
    noise = rng.normal(size=(2, len(x)))
    return {"distance": np.exp(np.where(is_far, 3 + 0.3 * noise[0], 1 - 0.1 * z + 0.6 * noise[1]))}


def by_distance(x):
    return (x["test"] + 0.2 * x["years"] > -0.5) & (x["distance"] < 14)


def engineered(x, z, rng):
    """An identifier, a constant, dummies, and a ratio whose divisor is critical."""
    debt = np.exp(1 + 0.2 * z + 0.5 * rng.normal(size=len(x)))
    region = choice(rng, 0, 0.8 * z, 0.3 * x["test"])
    dummies = {f"r{at}": 1 * (region == at) for at in range(3)}
    columns = {"id": x.index.map("p{}".format), "one": 1, "debt": debt, "ratio": debt / x["years"]}
    return columns | dummies


def by_ratio(x):
    return x["test"] - 0.8 * x["ratio"] - 0.5 * x["r1"] + 0.2 * x["r2"] + x["one"] > -0.3


# The worlds below were written after the method.
def lifestyle(x, z, rng):
    """A skewed amount that is sometimes missing, and a label. Both follow the test."""
    shared = x.get("luck", 0.0)
    noise = rng.normal(size=len(x)) + shared
    spend = np.exp(0.4 * np.sin(2 * x["test"]) + 0.1 * x["years"] - 0.25 * z + 0.4 * noise)
    club = choice(rng, 0, 0.4 * x["test"] - 0.7 * z + shared, 0.2 * x["years"] - 1)
    return {
        "spend": spend.mask(rng.random(len(x)) < 0.1),
        "club": np.array(["none", "golf", "chess"])[club],
    }


def by_lifestyle(x):
    extras = np.log(x["spend"].fillna(1)) * (1 + 0.1 * x["years"]) + 0.6 * (x["club"] == "golf")
    return x["test"] + 0.1 * x["years"] + extras > 0.4


def surveyed(people, rng):
    """Golfers and big spenders are asked far more often."""
    chance = 0.1 + 0.25 * (people["club"] == "golf") + 0.15 * (people["spend"] > 1.5)
    return people.assign(weight=1 / chance)[rng.random(len(people)) < chance]


def households(count, rng):
    """Five people share their group and half of their luck."""
    house = np.arange(count) // 5
    groups = 1 * (rng.random(house.max() + 1) < 0.35)
    luck = rng.normal(size=house.max() + 1)
    return applicants(count, rng, groups[house]).assign(house=house, luck=luck[house])


def five_groups(count, rng):
    return applicants(count, rng, rng.choice(5, count, p=[0.4, 0.25, 0.2, 0.1, 0.05]))


def graded(x, z, rng):
    return lifestyle(x, z / 3, rng)


def probable(count, rng):
    """A surname gives a calibrated chance of the group, given the critical features."""
    people = applicants(count, rng)
    prior = -0.5 - 0.6 * people["test"]
    hint = rng.choice([-3.0, -1.0, 1.0, 3.0], count)
    share = expit(prior + hint)
    chance = np.mean([expit(prior + other) for other in (-3, -1, 1, 3)], axis=0)
    groups = 1 * (rng.random(count) < share)
    return people.assign(g=groups, p1=share, p0=1 - share, chance=chance)


LEVELS = np.random.default_rng(7).normal(size=(2, 600))


def jobs(count, rng):
    """150 titles, of which the lower have more of the group."""
    job = rng.integers(150, size=count)
    groups = 1 * (rng.random(count) < expit(-0.4 - 0.9 * LEVELS[0, job]))
    titles = pd.Categorical.from_codes(job, [f"job {at}" for at in range(150)])
    return pd.DataFrame({"g": groups, "job": titles, "years": rng.gamma(2, 4 - groups)})


def overtime(x, z, rng):
    level = LEVELS[0, x["job"].cat.codes]
    return {"overtime": np.exp(0.5 * level - 0.2 * z + 0.4 * rng.normal(size=len(x)))}


def pay(x):
    return np.exp(0.3 * LEVELS[0, x["job"].cat.codes] + 0.02 * x["years"]) * (4 + x["overtime"])


def postcodes(x, z, rng):
    """600 codes. The group is more often in those that the model marks down."""
    order = np.argsort(LEVELS[1])
    place = expit(1.7 * (rng.normal(size=len(x)) + 0.3 * x["test"] - 0.6 * z))
    return {"postcode": pd.Series(order[(600 * place).astype(int)], x.index).map("{:05}".format)}


def by_postcode(x):
    return x["test"] + 0.6 * LEVELS[1, x["postcode"].astype(int)] > 0


def corners(count, rng):
    """The mix of the groups jumps at the edges of two boxes."""
    people = pd.DataFrame(rng.random((count, 3)), columns=[*"abc"])
    return people.assign(g=1 * (rng.random(count) < 0.2 + 0.5 * in_boxes(people)))


def in_boxes(x):
    return (x["a"] > 0.4) & x["b"].between(0.3, 0.7) | (x["a"] < 0.4) & (x["c"] > 0.8)


def boxed(x, z, rng):
    return {"extra": in_boxes(x) - 0.3 * z + rng.normal(size=len(x))}


def waves(count, rng):
    """The mix of the groups follows a curved edge and a wave."""
    people = pd.DataFrame(rng.normal(size=(count, 3)), columns=[*"abc"])
    return people.assign(g=1 * (rng.random(count) < expit(swell(people) - 0.8)))


def swell(x):
    return np.sin(2 * x["a"] + x["b"]) + (x["b"] ** 2 + x["c"] ** 2 < 1.2)


def waved(x, z, rng):
    return {"extra": 0.7 * swell(x) - 0.3 * z + rng.normal(size=len(x))}


def by_extra(x):
    return x["a"] + x["extra"] > 1


# These three were written after the donors' correction.
def towns(count, rng):
    """The group lives in a dozen patches of a map, which are smaller than the sieve's bumps."""
    people = pd.DataFrame(rng.random((count, 2)), columns=["east", "north"])
    return people.assign(g=1 * (rng.random(count) < 0.22 + 0.4 * patches(people)))


def patches(x):
    return np.sin(16 * x["east"] + 3 * x["north"]) * np.sin(13 * x["north"]) > 0.3


def housing(x, z, rng):
    """A skewed amount and a label, which both follow the patches."""
    rent = np.exp(-0.3 * patches(x) - 0.15 * z + 0.5 * rng.normal(size=len(x)))
    return {"rent": rent, "tenure": choice(rng, 0, 0.8 * patches(x) + 0.3 * z)}


def by_housing(x):
    return x["rent"] * (1 + x["east"]) - 0.5 * x["tenure"] > 1


def cohorts(count, rng):
    """In each of four units the group was hired in waves, at times of that unit's own."""
    unit = pd.Categorical.from_codes(rng.integers(4, size=count), [*"ABCD"])
    people = pd.DataFrame({"unit": unit, "years": rng.gamma(3, 3, count)})
    people["test"] = rng.normal(size=count)
    return people.assign(g=1 * (rng.random(count) < expit(0.9 * hiring(people) - 0.6)))


def hiring(x):
    return np.sin(0.6 * x["years"] + 1.6 * x["unit"].cat.codes)


def bonuses(x, z, rng):
    return {"bonus": 0.5 * hiring(x) + 0.3 * x["test"] - 0.3 * z + rng.normal(size=len(x))}


def by_bonus(x):
    return x["test"] + np.maximum(x["bonus"], 0) * (1 + 0.05 * x["years"])


def aged(count, rng):
    """Age is alike in both groups, and causes the critical years."""
    people = applicants(count, rng)
    age = rng.normal(42, 9, count)
    return people.assign(
        age=age, years=0.6 * (age - 20) - 3 * people["g"] + rng.normal(0, 3, count)
    )


def loans(count, rng):
    group = 1 * (rng.random(count) < 0.4)
    columns = {
        "income": rng.lognormal(10 - 0.4 * group, 0.5),
        "loan": rng.lognormal(9 + 0.4 * group, 0.5),
    }
    return pd.DataFrame(columns).round().assign(g=group, rate=rng.normal(0.06 + group / 200, 0.01))


def burden(x, *_):
    """An annuity's payment over the income: a formula of three critical features."""
    return {"burden": x["loan"] * x["rate"] / (1 - (1 + x["rate"]) ** -30) / x["income"]}


TWO = ("test", "years")
PROXIES = World(borrowers, habits, lender, CREDIT, alone("accounts", "rent", "channel"))
LIFESTYLE = World(applicants, lifestyle, by_lifestyle, TWO, alone("spend", "club"))
DUMMIES = {"r0, r1, r2": ("r0", "r1", "r2")}
GUILTY = {
    "proxies": PROXIES,
    "spiked": World(applicants, gains, by_gain, TWO, alone("gain")),
    "tail_proxy": World(applicants, distances, by_distance, TWO, alone("distance")),
    "engineered": World(
        applicants, engineered, by_ratio, TWO, alone("id", "one", "debt", "ratio") | DUMMIES
    ),
    "minority": replace(PROXIES, held=lambda count, rng: borrowers(count, rng, 0.03), people=5000),
    "weights": replace(LIFESTYLE, observed=surveyed, options={"weights": "weight"}),
    "clusters": replace(LIFESTYLE, held=households, options={"cluster": "house"}),
    "five_groups": replace(LIFESTYLE, held=five_groups, rest=graded, people=3000),
    "probable": replace(
        LIFESTYLE, held=probable, options={"group_probabilities": {0: "p0", 1: "p1"}}
    ),
    "jobs": World(jobs, overtime, pay, ("job", "years"), alone("overtime")),
    "postcodes": World(applicants, postcodes, by_postcode, TWO, alone("postcode")),
    "towns": World(towns, housing, by_housing, ("east", "north"), alone("rent", "tenure")),
}
INNOCENT = {
    "bystanders": replace(PROXIES, effect=0.0),
    **{
        f"fair_{name}": replace(GUILTY[name], effect=0.0)
        for name in ("weights", "clusters", "five_groups", "probable", "jobs", "postcodes", "towns")
    },
    "fair_boxes": World(corners, boxed, by_extra, (*"abc",), alone("extra"), effect=0.0),
    "fair_waves": World(waves, waved, by_extra, (*"abc",), alone("extra"), effect=0.0),
    "fair_cohorts": World(
        cohorts, bonuses, by_bonus, ("unit", "years", "test"), alone("bonus"), effect=0.0
    ),
    "formula": World(
        loans,
        burden,
        lambda x: 10 * x["burden"],
        ("income", "loan", "rate"),
        alone("burden"),
        effect=0.0,
    ),
    "age_causes": World(
        aged,
        lambda *_: {},
        lambda x: x["test"] + 0.15 * x["years"] - 0.06 * x["age"] > -0.8,
        TWO,
        alone("age"),
        effect=0.0,
    ),
}
WORLDS = GUILTY | INNOCENT

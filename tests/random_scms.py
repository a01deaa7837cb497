"""Seeded random SCMs, with their measures worked out by brute force from the definitions."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce
from tests.oracle import unique_information

# Several tests ask the conic solver about the same tables.
_unique = cache(unique_information)


def entropy(weights):
    p = np.array([weight for weight in weights if weight > 0])
    return float(-(p * np.log2(p)).sum())


@dataclass
class TableSCM:
    """z and u0, u1, ... are roots. Each feature is a table of some roots, and y of the features."""

    roots: dict
    features: dict
    rule: np.ndarray

    @property
    def latents(self):
        return [name for name in self.roots if name != "z"]

    def scm(self, order=None):
        def program():
            value = {}
            for name in order or self.roots:
                value[name] = pyro.sample(name, dist.Categorical(torch.tensor(self.roots[name])))
            for name, (parents, table) in self.features.items():
                index = tuple(value[parent] for parent in parents)
                value[name] = pyro.deterministic(name, torch.tensor(table)[index])
            pyro.deterministic("y", torch.tensor(self.rule)[tuple(map(value.get, self.features))])

        return ce.SCM(program, protected="z", output="y", features=list(self.features))

    def world(self, **roots):
        value = dict(roots)
        for name, (parents, table) in self.features.items():
            value[name] = int(table[tuple(value[parent] for parent in parents)])
        return value | {"y": int(self.rule[tuple(value[name] for name in self.features)])}

    def worlds(self):
        return self._listed

    @cached_property
    def _listed(self):
        return list(self._each_world())

    def _each_world(self):
        for setting in itertools.product(*(range(len(p)) for p in self.roots.values())):
            weight = math.prod(p[i] for p, i in zip(self.roots.values(), setting, strict=True))
            yield self.world(**dict(zip(self.roots, setting, strict=True))), weight

    def pair(self, rows, columns):
        cells = defaultdict(float)
        for world, weight in self.worlds():
            cells[tuple(world[n] for n in rows), tuple(world[n] for n in columns)] += weight
        first, second = (sorted({key[side] for key in cells}) for side in (0, 1))
        return np.array([[cells.get((a, b), 0.0) for b in second] for a in first])

    def information(self, first, second, given=()):
        def h(*groups):
            return entropy(self.pair([name for group in groups for name in group], []).ravel())

        return h(first, given) + h(second, given) - h(first, second, given) - h(given)

    def unique(self, target, source, given):
        tables = self.pair(target, source), self.pair(target, given)
        return _unique(*(tuple(map(tuple, table)) for table in tables))

    def splits(self, critical, latents=None):
        latents = self.latents if latents is None else latents
        return {
            u_a: self.unique(["z", *u_a], ["y", *(u for u in latents if u not in u_a)], critical)
            for size in range(len(latents) + 1)
            for u_a in itertools.combinations(latents, size)
        }


def random_scm(seed, latents=3):
    rng = np.random.default_rng(seed)
    sizes = {"z": rng.integers(2, 4)} | {f"u{i}": 2 + (i == 0 and seed % 2) for i in range(latents)}
    roots = {name: rng.dirichlet(np.full(size, 4.0)) for name, size in sizes.items()}
    features = {}
    for name, chance in (("x0", 0.75), ("x1", 0.45), ("x2", 0.45)):
        parents = [root for root in roots if rng.random() < chance] or ["u0"]
        if name == "x0" and seed % 5 and "z" not in parents:
            parents = ["z", *parents]
        features[name] = parents, rng.integers(0, 3, [sizes[parent] for parent in parents])
    score = np.tensordot(rng.random(3) * [2, 1, 1], np.indices((3, 3, 3)), 1)
    rule = (score > np.median(score)).astype(int) if seed % 3 else rng.integers(0, 3, (3, 3, 3))
    return TableSCM(roots, features, rule)


@cache
def _compiled(seed, latents):
    return random_scm(seed, latents).scm()


def compiled(seed, latents=3):
    """The program of a ``random_scm``, which tests share."""
    return _compiled(seed, latents)


@cache
def audited(seed):
    """Its audit, with x0 critical."""
    return ce.audit(compiled(seed), critical="x0", reference=0)


#: The critical features of ``random_chain``.
CHAIN = ["x0", "x1", "x2"]


def random_chain(seed):
    """Each critical feature follows the group, the one before it and a latent of its own."""
    rng = np.random.default_rng(seed)
    sizes = {"z": 2} | {f"u{i}": 3 for i in range(4)}
    roots = {name: rng.dirichlet(np.full(size, 4.0)) for name, size in sizes.items()}
    features = {}
    for i, name in enumerate([*CHAIN, "proxy"]):
        parents = ["z", *CHAIN[:2][max(i - 1, 0) : i], f"u{i}"]
        shape = [sizes.get(parent, 3) for parent in parents]
        slopes = rng.random(len(shape))
        # The group moves the proxy most, or nearly every model would be exempt.
        slopes[0 if name == "proxy" else -1] += 1
        score = np.tensordot(slopes, np.indices(shape), 1) + rng.random(shape)
        features[name] = parents, np.searchsorted(np.quantile(score, [1 / 3, 2 / 3]), score)
    score = np.tensordot(rng.random(4) + np.array([0, 0, 0, 0.5]), np.indices((3,) * 4), 1)
    return TableSCM(roots, features, (score > np.median(score)).astype(int))

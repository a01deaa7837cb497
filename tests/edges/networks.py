"""Random Bayesian networks, with every quantity worked out on the full joint table."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce


@dataclass
class Net:
    parents: dict
    tables: dict
    sensitive: tuple

    def scm(self):
        def program():
            value = {}
            for name, table in self.tables.items():
                row = torch.tensor(table)[tuple(value[parent] for parent in self.parents[name])]
                value[name] = pyro.sample(name, dist.Categorical(row))

        return ce.SCM(program, protected=self.sensitive)

    def settings(self, names):
        sizes = (range(self.tables[name].shape[-1]) for name in names)
        return [dict(zip(names, codes, strict=True)) for codes in itertools.product(*sizes)]

    def entry(self, name, values):
        return self.tables[name][tuple(values[node] for node in (*self.parents[name], name))]

    def chance(self, event, do=()):
        do, total = dict(do), 0.0
        for rest in self.settings([name for name in self.tables if name not in event | do]):
            values = rest | event | do
            total += np.prod([self.entry(name, values) for name in self.tables if name not in do])
        return total

    def cumulative(self, group, outcome):
        others = self.settings(list(group))
        average = sum(self.chance(other) * self.chance(outcome, other) for other in others)
        return self.chance(outcome, group) - average

    def cut(self, source, target):
        shares = [self.chance(level) for level in self.settings([source])]
        table, axis = self.tables[target], self.parents[target].index(source)
        averaged = np.average(table, axis, shares, keepdims=True) + 0 * table
        return Net(self.parents, self.tables | {target: averaged}, self.sensitive)

    def flow(self, given, target):
        rest = [parent for parent in self.parents[target] if parent not in given]
        effects = [
            sum(
                self.chance(other)
                * self.chance(z, other)
                * (self.entry(target, x | given | z) - self.entry(target, x | other | z))
                for other in self.settings(list(given))
                for z in self.settings(rest)
            )
            for x in self.settings([target])
        ]
        return np.exp(effects) / np.exp(effects).sum()


def random_net(seed):
    """Five nodes. The second sensitive one often has causes, and v4 is the outcome."""
    rng, names = np.random.default_rng(seed), [f"v{i}" for i in range(5)]
    sizes = dict(zip(names, rng.integers(2, 4, 5), strict=True))
    parents = {
        name: tuple(p for p in names[:i] if rng.random() < 0.6 or (p, name) == ("v0", "v4"))
        for i, name in enumerate(names)
    }
    tables = {
        name: rng.dirichlet(np.ones(sizes[name]), [sizes[p] for p in own])
        for name, own in parents.items()
    }
    return Net(parents, tables, ("v0", f"v{1 + seed % 2}"))

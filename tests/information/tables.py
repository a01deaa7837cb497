"""Seeded families of pair tables, each hard for the solvers in its own way."""

import numpy as np


def dense(rng, t, a, b):
    p = rng.dirichlet(np.ones(t * a * b)).reshape(t, a, b)
    return p.sum(2), p.sum(1)


def sparse(rng, t, a, b):
    return _pair(rng.random(t), _channel(rng, t, a, 0.35), _channel(rng, t, b, 0.35))


def counts(rng, t, a, b):
    """A small sample: ties, and empty rows and columns."""
    size = int(rng.integers(4, 2 * t * (a + b)))
    p = rng.multinomial(size, np.full(t * a * b, 1 / (t * a * b))).reshape(t, a, b) / size
    return p.sum(2), p.sum(1)


def tiny(rng, t, a, b):
    """Probabilities spread evenly over fourteen orders of magnitude."""
    prior = 10 ** (-rng.choice([1, 12]) * rng.random(t))
    return _pair(prior, 10 ** (-14 * rng.random((t, a))), 10 ** (-14 * rng.random((t, b))))


def rare_symbols(rng, t, a, b):
    first, second = (_channel(rng, t, n, 0.8) * 10 ** (-12 * rng.random(n)) for n in (a, b))
    return _pair(rng.random(t), first, second)


def garbled(rng, t, a, b):
    """A is B with noise added, so Uni(T:A|B) = 0 and the optimum is not unique."""
    second = _channel(rng, t, b, 0.7)
    return _pair(rng.random(t), second @ rng.dirichlet(np.full(a, 0.2), size=b), second)


def near_copy(rng, t, a, b):
    second = _channel(rng, t, b, 0.7)
    first = second * (1 + 10 ** rng.uniform(-13, -1) * rng.random((t, b)))
    return _pair(rng.random(t), first, second)


def sets(rng, t, a, b):
    """Each symbol of A says only that T is in some set, as in a split search."""
    inside, weight = rng.random((t, a)) < 0.3, rng.random(a)
    first = np.hstack([inside * weight, ~inside * weight])
    return _pair(np.ones(t), first, _channel(rng, t, b, 0.3))


def underflowing(rng, t, a, b):
    """Some entries, and some whole rows, are so small that their products underflow."""
    prior, first, second = (
        rng.random(shape) * 10 ** (-300 * rng.random(shape) * (rng.random(shape) < 0.4))
        for shape in (t, (t, a), (t, b))
    )
    return _pair(prior, first, second)


FAMILIES = (dense, sparse, counts, tiny, rare_symbols, garbled, near_copy, sets, underflowing)


def _channel(rng, t, n, density):
    rows = rng.exponential(size=(t, n)) * (rng.random((t, n)) < density)
    rows[np.arange(t), rng.integers(n, size=t)] += rng.random(t)
    return rows


def _pair(prior, first, second):
    prior = prior[:, None] / prior.sum()
    return tuple(prior * (rows / rows.sum(1, keepdims=True)) for rows in (first, second))

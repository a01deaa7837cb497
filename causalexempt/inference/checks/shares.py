"""Checks that compare shares of people: each column by group, and each latent between groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import networkx as nx
import numpy as np
from scipy.special import ndtri, rel_entr

from causalexempt.inference.checks.columns import CheckedColumn
from causalexempt.inference.checks.comparison import UNTESTED, Contrasts, Discrepancy
from causalexempt.inference.checks.evidence import CheckedGroup, CheckedTable
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.roles.model import Model

_QUANTILES = np.array([0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97])
_LATENT_QUANTILES = np.array([0.15, 0.5, 0.85])


def distributions(model: Model, evidence: CheckedTable) -> Iterator[Discrepancy]:
    """Does each column have the distribution that the model gives it, overall and in each group?"""
    if any(column.sites[0] in model.protected for column in evidence.columns):
        yield _distribution(evidence, evidence.membership, evidence.everyone, model.protected)
    for column in evidence.columns:
        if column.sites[0] not in model.protected and column.bins > 1:
            yield _distribution(evidence, column, evidence.everyone, column.sites)
            for group in evidence.groups:
                yield _distribution(evidence, column, group, (*column.sites, *model.protected))


def latent_gaps(model: Model, evidence: CheckedTable) -> Iterator[Discrepancy]:
    """Is U_X independent of Z?

    A posterior mean differs between groups even under a true model, wherever the data say more
    about one group. One draw from each person's posterior is standard normal in every group.
    """
    seen = {column.sites[0] for column in evidence.columns}
    everyone, cuts = evidence.everyone, ndtri(_LATENT_QUANTILES)
    for latent in (
        own for own in model.latents if own not in model.confounding and own.site != ROW
    ):
        witnesses = seen & {latent.site, *nx.descendants(model.graph, latent.site)}
        if not witnesses:
            continue
        below = (evidence.noise[latent.rows].T[:, :, None] <= cuts).reshape(len(everyone.real), -1)
        parts = [""] if len(latent.rows) == 1 else [f", part {k}," for k in range(len(latent.rows))]
        details = [
            f"share with the noise of {latent.name}{part} in its lowest {share:.0%}"
            for part in parts
            for share in _LATENT_QUANTILES
        ]
        total = below.sum(axis=0)
        best = max(sorted(witnesses), key=lambda name: evidence.known(everyone, [name]))
        sites = (best, *model.protected)
        # With two groups, the second comparison would repeat the first.
        for group in evidence.groups[1:] if len(evidence.groups) == 2 else evidence.groups:
            inside, people = below[group.real].sum(axis=0), len(group.real)
            others = len(everyone.real) - people
            size = evidence.size(group, sites)
            contrasts = compare_shares(
                details,
                (inside / max(people, 1), size),
                ((total - inside) / max(others, 1), evidence.size(everyone, sites) - size),
            )
            known = evidence.known(group, sites)
            yield Discrepancy("latent", (latent.name,), group.name, people, known, contrasts)


def compare_shares(
    details: Sequence[str], first: tuple[np.ndarray, float], second: tuple[np.ndarray, float]
) -> Contrasts:
    """Test that two samples, each given as shares and a size, have the same shares.

    This is the likelihood ratio with a continuity correction. Its p-value is within a small
    factor of Fisher's exact one far into the tails, and it takes sizes that are not whole.
    """
    (observed, n), (expected, m) = first, second
    if min(n, m) < 1:
        return UNTESTED
    pooled, spread = (n * observed + m * expected) / (n + m), 1 / n + 1 / m
    excess = n * (observed - pooled)
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    deviance = sum(
        size * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled))
        for size, share in ((n, pooled + excess / n), (m, pooled - excess / m))
    )
    z = np.sign(excess) * np.sqrt(2 * np.maximum(deviance, 0))
    error = np.sqrt(pooled * (1 - pooled) * spread)
    return Contrasts(details, observed, expected, error, z, float(np.sqrt(spread / 4)))


def _distribution(
    evidence: CheckedTable, column: CheckedColumn, group: CheckedGroup, sites: Sequence[str]
) -> Discrepancy:
    real, simulated = column.real[group.real], column.simulated[group.simulated]
    contrasts = UNTESTED
    if len(real) and len(simulated):
        counts = np.array([np.bincount(side, minlength=column.bins) for side in (real, simulated)])
        kept = np.arange(len(column.labels))
        if not column.nominal:
            counts = counts.cumsum(axis=1)[:, :-1]
            if len(kept) > len(_QUANTILES):
                pooled = counts.sum(axis=0) / (len(real) + len(simulated))
                kept = np.unique(np.abs(pooled - _QUANTILES[:, None]).argmin(axis=1))
        contrasts = compare_shares(
            [f"share with {column.name} {column.labels[index]}" for index in kept.tolist()],
            (counts[0, kept] / len(real), evidence.size(group, sites)),
            (counts[1, kept] / len(simulated), len(simulated)),
        )
    subject = column.sites if column is evidence.membership else (column.name,)
    known = evidence.known(group, sites)
    return Discrepancy("distribution", subject, group.name, len(real), known, contrasts)

"""Figures 5 and 6 of the supplement of Ravishankar et al., and their finite-sample experiment.

Run from the repository's root: python -m benchmarks.edge_figures [FOLDER FOR THE FIGURE]
"""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from causalexempt.models import bail
from matplotlib.figure import Figure

from causalexempt.edges.mappings import MAPPINGS
from causalexempt.edges.programs import of_model
from causalexempt.report.charts.points import EXEMPT, NON_EXEMPT

SIZES, DRAWS = 10 ** np.arange(1, 7), 10


def fitted(networks, node, mapping):
    """Each network's unfairness of R and G, and its error. All fits start from one seed."""
    fit = MAPPINGS[mapping](node, networks, [0] * len(networks), np.inf)
    return fit.unfairness().numpy(), fit.error().numpy()


def all_models(axes):
    each = {t: of_model(bail.make(employment=t, decision=t), ()).network for t in bail.TRIPLES}
    pairs = list(itertools.product(each, repeat=2))
    networks = [
        replace(each[e], tables=each[e].tables | {"J": each[j].tables["J"]}) for e, j in pairs
    ]
    thetas = np.array([np.divide(j, sum(j))[:2] for _, j in pairs])
    errors = {}
    for row, mapping, colour in zip(axes[:2], MAPPINGS, (NON_EXEMPT, EXEMPT), strict=True):
        unfairness, errors[mapping] = fitted(networks, "J", mapping)
        for at, source in enumerate("RG"):
            theta, found = thetas[:, at], unfairness[:, at]
            row[at].plot(theta, found, ".", color=colour, alpha=0.3)
            row[at].set(xlabel=f"theta({source} -> J)", ylabel=f"{mapping} unfairness")
            widest = max(np.ptp(found[np.isclose(theta, value)]) for value in theta)
            print(f"{mapping} {source} -> J: {found.min():.2f} to {found.max():.2f},", end=" ")
            print(f"by up to {widest:.2f} at one theta")
        print(f"{mapping} MSE: {errors[mapping].min():.2g} to {errors[mapping].max():.2g}")
        axes[2, 0].hist(errors[mapping], np.logspace(-6, -1, 50), color=colour, label=mapping)
    print(f"neural fits better in {(errors['neural'] < errors['linear']).sum()} of {len(pairs)}")
    axes[2, 0].set(xscale="log", xlabel="MSE of J's table", ylabel="models")
    axes[2, 0].legend(frameon=False)


def estimated(network, size, rng):
    """The tables from a sample, with one added to every count."""
    names = tuple(network.tables)
    joint = network.marginal(names).numpy()
    counts = rng.multinomial(size, joint.ravel() / joint.sum()).reshape(joint.shape)
    tables = {}
    for name in names:
        own = 1.0 + np.einsum(counts, range(7), [names.index(n) for n in network.family(name)])
        tables[name] = torch.tensor(own / own.sum(-1, keepdims=True))
    return replace(network, tables=tables)


def finite_samples(axes):
    truth, rng = of_model(bail.scm, ()).network, np.random.default_rng(0)
    networks = [truth, *(estimated(truth, size, rng) for size in np.repeat(SIZES, DRAWS))]
    for mapping, colour in zip(MAPPINGS, (NON_EXEMPT, EXEMPT), strict=True):
        found = np.hstack([fitted(networks, node, mapping)[0] for node in "LEJ"])
        distances = np.linalg.norm(found[1:] - found[0], axis=1).reshape(len(SIZES), DRAWS)
        medians = np.median(distances, axis=1)
        axes.loglog(SIZES, medians, "o-", color=colour, label=mapping)
        print(f"{mapping} distance at n = {SIZES.tolist()}: {medians.round(3).tolist()}")
    axes.set(xlabel="people", ylabel="distance from the true tables' fit")
    axes.legend(frameon=False)


def main(folder):
    figure = Figure((8, 8.5), layout="constrained")
    axes = figure.subplots(3, 2)
    all_models(axes)
    finite_samples(axes[2, 1])
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "edges.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "docs/figures"))

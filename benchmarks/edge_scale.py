"""The time and memory of ``ce.edges.analyze`` along a chain of 40-node blocks.

Run from the repository's root: python -m benchmarks.edge_scale
"""

import resource
import time

import numpy as np

import causalexempt as ce
from tests.edges.networks import Net

BLOCK, WINDOW = 40, 8


def chain(blocks):
    """Three levels a node, and three parents among the 8 before, so a treewidth of at most 8."""
    rng, parents = np.random.default_rng(0), {}
    for at in range(BLOCK * blocks):
        before = [f"v{i}" for i in range(max(at - WINDOW, 0), at)]
        chosen = {*before[-1:], *rng.permutation(before)[:2].tolist()}
        parents[f"v{at}"] = tuple(sorted(chosen)) if at % BLOCK else ()
    tables = {name: rng.dirichlet(np.full(3, 0.5), [3] * len(own)) for name, own in parents.items()}
    return Net(parents, tables, tuple(parents)[::BLOCK])


def main():
    first = None
    print("| Nodes | Unfair edges | Seconds | Ratio | Peak GiB |")
    for blocks in (1, 2, 4):
        net = chain(blocks)
        scm, times = net.scm(), []
        for _ in range(3):
            start = time.process_time()
            found = ce.edges.analyze(scm, group={"v0": 0}, outcome={list(net.tables)[-1]: 1})
            times.append(time.process_time() - start)
        first = first or min(times)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        row = f"{len(net.tables)} | {len(found.edges)} | {min(times):.2f}"
        print(f"| {row} | {min(times) / first:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()

"""A long posterior audit on one worker and on two, and how soon ``--help`` answers.

Run from the repository's root: python -m benchmarks.workers
"""

import subprocess
import sys
import time

from causalexempt.models import scenario1
from sklearn.linear_model import LogisticRegression

import causalexempt as ce


def seconds(job):
    start = time.perf_counter()
    found = job()
    return time.perf_counter() - start, found


def start_up(code):
    command = [sys.executable, "-c", code, "--help"]
    return min(seconds(lambda: subprocess.run(command, capture_output=True))[0] for _ in range(3))


def main():
    ours, torch = start_up("from causalexempt.cli import main; main()"), start_up("import torch")
    print(f"--help: {ours:.2f} s, {ours / torch:.2f} of importing torch (target 0.2)")

    people, features = scenario1.scm.sample(2000), ["x1", "x2", "x3"]
    model = LogisticRegression().fit(people[features], people["y"])
    edges = [("z", "x1"), ("z", "x2"), ("x3", "x2")]
    posterior = ce.fit_graph(edges, people, protected="z", mechanisms="linear")
    audited = posterior.with_predictor(model, features=features)

    def audit(n_jobs):
        return ce.audit(audited, critical="x1", num_draws=800, tol=0.002, n_jobs=n_jobs).to_dict()

    (one, serial), (two, shared) = seconds(lambda: audit(1)), seconds(lambda: audit(2))
    print(f"One worker {one:.0f} s, two {two:.0f} s: {one / two:.2f}x (target 1.6)")
    print(f"The same numbers: {serial == shared}")

    # Two threads of one core cannot give 2x, whatever the job.
    spin = [sys.executable, "-c", "import torch\nfor _ in range(10**6): torch.ones(64).sum()"]
    alone = seconds(lambda: subprocess.run(spin))[0]
    both = seconds(lambda: [own.wait() for own in [subprocess.Popen(spin) for _ in range(2)]])[0]
    print(f"Two independent processes here: {2 * alone / both:.2f}x")


if __name__ == "__main__":
    main()

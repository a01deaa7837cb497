"""What a penalty adds to an epoch on Adult, with the paper's network and batch size.

Run from the repository's root: python -m benchmarks.training_speed [FOLDER]
"""

import sys
import time

import numpy as np
import torch

import causalexempt as ce


def seconds_an_epoch(people, penalty, also_given):
    """From the optimiser's own steps, so that encoding the table does not dilute the ratio."""
    times = []

    def optimizer(parameters, lr):
        made = torch.optim.Adam(parameters, lr=lr, fused=True)
        made.register_step_post_hook(lambda *_: times.append(time.process_time()))
        return made

    model = ce.FairClassifier(
        penalty, 4.0 * bool(penalty), "hours-per-week", also_given, random_state=0
    )
    model.set_params(network=(32, 32, 32), dropout=0.2, batch_size=1000, epochs=4)
    model.set_params(optimizer=optimizer)
    model.fit(people.drop(columns=["sex", "income"]), people["income"], people["sex"])
    # By half way the penalty is fully on.
    return (times[-1] - times[len(times) // 2 - 1]) / 2


def main(folder):
    torch.set_num_threads(1)
    people = ce.datasets.load_adult(folder)
    cases = [(name, ()) for name in (None, "mi", "unique", "cmi", "eo")] + [("cmi", "age")]
    rounds = np.array([[seconds_an_epoch(people, *case) for case in cases] for _ in range(5)])
    for (name, given), own in zip(cases, rounds.T, strict=True):
        label = f"{name}" + "'" * bool(given)
        print(f"{label}: {np.median(own):.3f} s, {np.median(own / rounds[:, 0]):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)

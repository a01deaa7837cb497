"""A failed recording is silent and only slow, so these tests see whether one was made."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import causalexempt as ce
from causalexempt.inference.likelihood.recording import RecordedFunction
from causalexempt.inference.samplers.chains import SplitHMC


def at(*values):
    return [torch.tensor(values, dtype=torch.float64)]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_recording_stands_in_for_the_function(in_place):
    calls = []

    def function(x):
        calls.append(x)
        return [(x * x).add_(1) if in_place else x * x + 1]

    replay = RecordedFunction(function)
    replay(*at(1, 2)), replay(*at(3, 4))
    calls.clear()
    assert replay(*at(5, 6))[0].tolist() == [26, 37]
    assert not calls


def test_a_branch_on_an_argument_is_not_frozen():
    replay = RecordedFunction(lambda x: [x if x > 0 else -x])
    replay(*at(1)), replay(*at(2))
    assert replay(*at(-3))[0].tolist() == [3]


def test_an_argument_that_numpy_reads_is_not_frozen():
    replay = RecordedFunction(lambda x, y: [x + torch.from_numpy(2 * y.numpy())])
    replay(*at(1), *at(5)), replay(*at(2), *at(5))
    assert replay(*at(3), *at(6))[0].tolist() == [15]


@pytest.mark.parametrize("columns", [["z", "x", "y"], ["z", "y"]], ids=["seen", "latent"])
def test_a_program_that_calls_numpy_is_fitted_as_its_twin_in_torch(columns, monkeypatch):
    runs = []
    before_each_move = []
    move = SplitHMC._move

    def counted(chains):
        before_each_move.append(len(runs))
        return move(chains)

    def program(bend):
        runs.append(1)
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("y", dist.Normal(a * (z + bend(pyro.sample("x", dist.Normal(0.0, 1.0)))), 1.0))

    twin, scm = (
        ce.SCM(program, args=(bend,), protected="z", parameters="a")
        for bend in (torch.tanh, lambda x: torch.as_tensor(np.tanh(x.numpy())))
    )
    table = twin.do({"a": 0.5}).sample(60)[columns]
    runs.clear()
    monkeypatch.setattr(SplitHMC, "_move", counted)
    draws = ce.fit(scm, table).draws["a"]
    # Its 2,000 draws take a run of the program for each step, unless they are recorded.
    assert before_each_move[-1] == before_each_move[0]
    assert len(runs) < 100 or "x" not in columns
    assert draws.to_numpy() == pytest.approx(ce.fit(twin, table).draws["a"].to_numpy(), abs=1e-4)


def test_torch_still_asks_whether_to_skip_dynamo():
    assert "_should_skip_dynamo" in vars(TorchDispatchMode)

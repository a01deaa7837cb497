"""A failed recording is silent and only slow, so these tests see whether one was made."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from causalexempt.inference.likelihood.recording import RecordedFunction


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


def test_torch_still_asks_whether_to_skip_dynamo():
    assert "_should_skip_dynamo" in vars(TorchDispatchMode)

import numpy as np
import pytest

import causalexempt as ce
from tests.random_scms import random_scm

NAMES = ["z", "u0", "u1", "u2", "x0", "y"]


def joint_table(truth):
    joint = np.zeros([*(len(p) for p in truth.roots.values()), 3, 3])
    for world, weight in truth.worlds():
        joint[tuple(world[name] for name in NAMES)] += weight
    return joint


@pytest.mark.parametrize("seed", range(8))
def test_a_joint_table_matches_brute_force(seed):
    truth = random_scm(seed)
    splits = truth.splits(["x0"])
    result = ce.non_exempt_bias(
        joint_table(truth), protected=0, latents=[1, 2, 3], critical=4, output=5
    )
    assert result.value == pytest.approx(min(splits.values()), abs=1e-6)
    assert splits[tuple(NAMES[i] for i in result.split.u_a)] == pytest.approx(
        result.value, abs=1e-6
    )
    assert result.converged
    assert not result.notes


def test_a_dit_distribution_is_read_by_name():
    truth = random_scm(1)
    joint = ce.to_dit(joint_table(truth), NAMES)
    result = ce.non_exempt_bias(joint, protected="z", latents=NAMES[1:4], critical="x0", output="y")
    assert result.value == pytest.approx(min(truth.splits(["x0"]).values()), abs=1e-6)
    assert sorted(result.split.u_a + result.split.u_b) == NAMES[1:4]


def test_a_latent_left_out_is_reported():
    joint = np.full((2, 2), 0.25)
    result = ce.non_exempt_bias(joint, protected=0, latents=[], critical=[], output=1)
    assert result.value == 0
    assert "do not determine the output" in result.notes[0]


def test_dependent_latents_are_refused():
    with pytest.raises(ce.CausalExemptError, match="latent 1 is not independent"):
        ce.non_exempt_bias(np.eye(2) / 2, protected=0, latents=1, critical=[], output=0)

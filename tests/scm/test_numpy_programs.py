"""Programs that leave torch: batched where that is right, and against twins written in torch."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import scipy
import torch

import causalexempt as ce

WEIGHTS = np.array([0.5, -2.0])


def scm_of(mechanism, runs=None, **roles):
    def program():
        if runs is not None:
            runs.append(1)
        z = pyro.sample("z", dist.Categorical(torch.ones(2)))
        pyro.deterministic("y", mechanism(z, pyro.sample("x", dist.Normal(1.0 * z, 1.0))))

    def plated():
        with pyro.plate("people", 7):
            program()

    return ce.SCM(plated if roles else program, protected="z", output="y", **roles)


def clamped(z, x):
    value = torch.from_numpy(np.asarray(2 * x.numpy()))
    value.clamp_(max=1.0)
    return value


@pytest.mark.parametrize(
    ("mechanism", "truth", "roles"),
    [
        (lambda z, x: torch.tensor(np.tanh(x.numpy())), lambda z, x: np.tanh(x), {}),
        (
            lambda z, x: torch.as_tensor(scipy.stats.norm.cdf(x) * WEIGHTS[z.numpy()]),
            lambda z, x: scipy.special.ndtr(x) * (0.5 - 2.5 * z),
            {},
        ),
        (
            lambda z, x: torch.tensor(WEIGHTS @ np.array([z.numpy(), x.numpy()])),
            lambda z, x: z / 2 - 2 * x,
            {},
        ),
        (clamped, lambda z, x: np.minimum(2 * x, 1), {}),
        (
            lambda z, x: torch.from_numpy(np.column_stack([z.numpy(), x.numpy()]) @ WEIGHTS),
            lambda z, x: z / 2 - 2 * x,
            {"plate": "people"},
        ),
    ],
)
def test_numpy_gets_whole_batches(mechanism, truth, roles):
    runs = []
    scm = scm_of(mechanism, runs, **roles)
    assert set(scm.graph.predecessors("y")) >= {"x"}
    runs.clear()
    people = scm.sample(5000)
    assert len(runs) < 10
    np.testing.assert_allclose(people["y"], truth(people["z"], people["x"]), atol=1e-12)


def test_a_site_that_is_found_by_bisection_stays_in_the_batch():
    class Logistic(dist.Logistic):
        def rsample(self, sample_shape=()):
            raise NotImplementedError

        def cdf(self, value):
            return value.sigmoid()

    def program():
        pyro.deterministic("y", torch.as_tensor(pyro.sample("x", dist.Normal(0.0, 1.0)).numpy()))
        pyro.sample("w", Logistic(0.0, 1.0))

    # One person at a time would come with a warning.
    assert "numpy" in ce.SCM(program).fallback


def test_a_tensor_made_of_sites_is_compiled():
    scm = scm_of(lambda z, x: torch.tensor([[z, 2.0], [torch.tensor(x), 0.7]]).det())
    people = scm.sample(20)
    assert scm.fallback is None
    np.testing.assert_allclose(people["y"], 0.7 * people["z"] - 2 * people["x"], atol=1e-12)


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda z, x: 3 * x - np.asarray(torch.stack([x, 3 * x])).mean(),
        lambda z, x: x + float(x.numpy().max() > 50),
    ],
)
def test_a_statistic_is_not_taken_over_a_batch(mechanism):
    with pytest.warns(ce.CausalExemptWarning, match="one person at a time"):
        people = scm_of(mechanism).sample(50)
    np.testing.assert_allclose(people["y"], people["x"])


def test_a_mean_over_the_plate_is_refused():
    with pytest.raises(ce.CausalExemptError, match="depends on the other people"):
        scm_of(lambda z, x: x - x.numpy().mean(), plate="people")


def test_a_person_whom_no_probe_met_changes_nobody_else():
    scm = scm_of(lambda z, x: x + 10 * float((np.asarray(x) > 50).any()))
    people = scm.sample(200)
    values = people["x"].mask(people.index == 123, 60.0)
    twins = scm.counterfactual(people[["z", "x"]], do={"x": values}, num_samples=1)
    np.testing.assert_allclose(twins["y"], values + 10 * (values > 50))


def test_an_axis_as_long_as_the_batch_is_not_taken_for_people():
    cuts = np.linspace(-2, 2, 40)
    scm = scm_of(lambda z, x: (torch.tensor(np.abs(x.numpy())) > torch.tensor(cuts)).sum())
    people = scm.sample(40)
    assert people["y"].tolist() == np.searchsorted(cuts, people["x"].abs()).tolist()

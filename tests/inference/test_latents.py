"""Each person's inferred latents, against the closed-form posterior."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import causalexempt as ce
from tests.fitted_models import posterior_of

PEOPLE = pd.DataFrame(
    {"z": [0, 1, 1, 0], "x": [0.3, 4.0, -1.0, np.nan], "w": [1.0, 2.5, np.nan, -0.5]},
    index=list("abcd"),
)


def linear():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    z = pyro.sample("z", dist.Bernoulli(0.5))
    k = pyro.sample("k", dist.Normal(0.0, 1.0))
    pyro.sample("w", dist.Normal(k, 2.0))
    pyro.deterministic("x", a * z + 2 * k + pyro.sample("u", dist.Normal(0.0, 0.5)))


LINEAR = ce.SCM(linear, protected="z", output="x", threshold=0, parameters="a")


def test_a_linear_gaussian_model_over_the_draws_of_its_parameter():
    shifts = np.linspace(0.5, 1.5, 8)[:, None]
    found = posterior_of(LINEAR, a=shifts[:, 0]).infer_latents(PEOPLE)
    z, x, w = PEOPLE.to_numpy().T
    precision = 1 + 16 * ~np.isnan(x) + ~np.isnan(w) / 4
    means = (np.nan_to_num(8 * (x - shifts * z)) + np.nan_to_num(w / 4)) / precision
    assert list(found.index) == list("abcd")
    assert found["k"].tolist() == pytest.approx(means.mean(0), abs=1e-6)
    assert found["k_sd"].tolist() == pytest.approx((1 / precision + means.var(0)) ** 0.5, abs=1e-6)
    own_noise = (x - shifts * z - 2 * means).mean(0)
    assert found["u"].tolist()[:3] == pytest.approx(own_noise[:3], abs=1e-6)
    # Nothing tells of the last person's u, and the third person's w follows from their k.
    assert found.loc["d", ["u", "u_sd"]].tolist() == pytest.approx([0, 0.5], abs=0.1)
    assert found.loc["c", "w"] == pytest.approx(means.mean(0)[2], abs=0.4)
    assert found.loc["a", ["w", "w_sd"]].tolist() == [1, 0]


def test_each_row_is_scored_with_its_latent_integrated_out_for_any_number_of_draws():
    shifts, people = np.linspace(0.5, 1.5, 130), PEOPLE[:2]
    found = ce.Posterior.from_draws(LINEAR, {"a": shifts}, people).to_arviz().log_likelihood
    law = stats.multivariate_normal(cov=[[4.25, 2], [2, 5]])
    expected = [
        np.log(0.5) + law.logpdf(np.column_stack([people.x - a * people.z, people.w]))
        for a in shifts
    ]
    assert found["people"].to_numpy()[0] == pytest.approx(np.array(expected), abs=1e-3)


def test_a_discrete_latent_gets_the_probability_of_each_level():
    prior = [0.2, 0.5, 0.3]

    def program():
        a = pyro.sample("a", dist.Normal(0.0, 1.0))
        z = pyro.sample("z", dist.Bernoulli(0.5))
        kind = pyro.sample("kind", dist.Categorical(torch.tensor(prior)))
        pyro.sample("x", dist.Normal(z + a * kind, 1.0))

    levels = {"kind": list("pqr")}
    scm = ce.SCM(program, protected="z", output="x", threshold=0, parameters="a", levels=levels)
    people = PEOPLE[["z", "x"]][:3]
    found = posterior_of(scm, a=[2.0] * 8).infer_latents(people)
    residuals = (people.x - people.z).to_numpy()[:, None] - 2 * np.arange(3)
    expected = special.softmax(np.log(prior) + stats.norm.logpdf(residuals), axis=1)
    assert found[["kind=p", "kind=q", "kind=r"]].to_numpy() == pytest.approx(expected, abs=1e-6)

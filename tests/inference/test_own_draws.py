"""Draws from elsewhere, point estimates, and what ArviZ is given."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from matplotlib import pyplot
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoMultivariateNormal, init_to_value
from pyro.nn import PyroModule, PyroParam
from scipy import stats
from torch import nn

import causalexempt as ce
from causalexempt.inference.draws import imports
from tests import idioms
from tests.fitted_models import check_energy

with warnings.catch_warnings(action="ignore"):
    import arviz as az

TABLE = idioms.TABLE.assign(years=lambda table: (table.years - 7) / 4)
ARGUMENTS = [torch.tensor(TABLE[name].to_numpy()).float() for name in ("female", "years", "pay")]
CONTRAST = {"outcome": "obs", "do": {"female": 1}, "baseline": {"female": 0}}


def regression(female, years, pay=None):
    b = pyro.sample("b", dist.Normal(torch.zeros(3), 2.0).to_event(1))
    with pyro.plate("data", len(years)):
        pyro.sample("obs", dist.Normal(b[0] + b[1] * (female - 0.5) + b[2] * years, 1.0), obs=pay)


X = np.column_stack([np.ones(len(TABLE)), TABLE.female - 0.5, TABLE.years])
COVARIANCE = np.linalg.inv(X.T @ X + np.eye(3) / 4)
MEAN, SD = COVARIANCE @ X.T @ TABLE.pay, np.sqrt(COVARIANCE[1, 1])


@pytest.fixture(scope="module")
def scm():
    return ce.SCM(regression, inputs=TABLE[["female", "years"]], protected="female")


@pytest.fixture(scope="module")
def fitted(scm):
    return ce.fit(scm, TABLE)


@pytest.fixture
def own_state():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


def check(posterior, within=0.3):
    found = ce.effect(posterior, **CONTRAST)
    assert found.value == pytest.approx(MEAN[1], abs=within * SD)
    assert found.posterior_sd["value"] == pytest.approx(SD, rel=0.25)


def test_our_fit_gives_the_closed_form(fitted):
    check(fitted, 0.2)


@pytest.mark.filterwarnings("ignore:The (effective sample size|chains disagree)")
def test_the_users_own_nuts_gives_it_too(scm, own_state, tmp_path):
    mcmc = MCMC(NUTS(regression), 400, 100, disable_progbar=True)
    mcmc.run(*ARGUMENTS)
    posterior = ce.Posterior.from_draws(scm, mcmc, TABLE)
    check(posterior)
    assert posterior.diagnostics.divergences == 0
    for draws in (mcmc.get_samples(), mcmc.get_samples(group_by_chain=True), posterior.to_arviz()):
        bare = ce.Posterior.from_draws(scm, draws)
        assert bare.draws.equals(posterior.draws)
    bare.save(tmp_path / "fit.nc")
    assert ce.load(tmp_path / "fit.nc", scm).draws.equals(posterior.draws)
    assert bare.check(TABLE).verdict != "rejected"
    assert "sampled elsewhere" in repr(bare)


def test_a_guide_gives_it_too(scm, own_state, monkeypatch):
    monkeypatch.setattr(imports, "_FROM_A_GUIDE", 300)
    start = init_to_value(values={"b": torch.tensor(MEAN).float().round()})
    guide = AutoMultivariateNormal(regression, init_loc_fn=start)
    svi = SVI(regression, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.985}), Trace_ELBO())
    for _ in range(250):
        svi.step(*ARGUMENTS)
    check(ce.Posterior.from_draws(scm, guide), 0.5)
    drawn = Predictive(regression, guide=guide, num_samples=300)(*ARGUMENTS[:2])
    check(posterior := ce.Posterior.from_draws(scm, drawn), 0.5)
    assert any("'obs' were not used" in note for note in posterior.notes)

    def by_hand(female, years, pay=None):
        pyro.sample("b", dist.MultivariateNormal(torch.tensor(MEAN), torch.tensor(COVARIANCE)))

    check(ce.Posterior.from_draws(scm, by_hand))


GOOD = dict.fromkeys(["a", "bF", "bY", "bFY", "sigma"], np.linspace(1, 2, 20))


@pytest.mark.parametrize(
    ("draws", "cause"),
    [
        ({"a": GOOD["a"]}, r"no site 'bF'.*scm\.do"),
        (GOOD | {"a": np.ones((20, 2, 3))}, r"'a' have the shape \(20, 2, 3\)"),
        (GOOD | {"bY": np.ones(19)}, "19 of 'bY' and 20 of 'a'"),
        (GOOD | {"sigma": np.linspace(-1, 1, 20)}, "'sigma' are NaN or outside the support"),
        (GOOD | {"a": np.full(20, np.nan)}, "'a' are NaN"),
        ([1, 2], "not list"),
        (AutoMultivariateNormal(idioms.regression), "never been run"),
        (MCMC(NUTS(idioms.regression), 10), "no samples"),
    ],
)
def test_bad_draws(draws, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.Posterior.from_draws(ce.SCM(idioms.regression, inputs=TABLE), draws)


def test_arviz_gets_each_row_and_the_energy(fitted):
    found = fitted.to_arviz()
    means = fitted.draws["b"].to_numpy() @ X.T
    assert found.log_likelihood["people"].to_numpy() == pytest.approx(
        stats.norm.logpdf(TABLE.pay, means)
    )
    residuals = found.posterior_predictive["obs"].to_numpy() - means
    assert [residuals.mean(), residuals.std()] == pytest.approx([0, 1], abs=0.01)
    check_energy(found.sample_stats, 3)
    for name in ("plot_energy", "plot_ppc" if az.__version__.startswith("0.") else "plot_ppc_dist"):
        with warnings.catch_warnings(action="ignore"):
            getattr(az, name)(found, **{"num_pp_samples": 5} if name == "plot_ppc" else {})
    assert "log_likelihood" not in fitted.to_arviz(pointwise=False)
    pyplot.close("all")


def test_a_time_limit_leaves_the_rows_out(fitted):
    found = fitted.to_arviz(pointwise=True, time_limit=1e-9)
    assert "log_likelihood" not in found
    assert "time limit" in found.posterior.attrs["no_pointwise"]


def line(years, pay=None):
    slope, kept = pyro.param("slope", torch.tensor(0.0)), pyro.param("kept", torch.tensor(1.0))
    scale = pyro.param("scale", torch.tensor(3.0), constraint=dist.constraints.positive)
    with pyro.plate("data", len(years)):
        pyro.sample("pay", dist.Normal(kept + slope * years, scale), obs=pay)


def test_a_file_of_format_2_opens_in_every_release():
    # It was fitted to these rows, whose least-squares line through (0, 1) has the slope 19 / 14.
    rows = {"years": [1.0, 2.0, 3.0], "pay": [2.0, 4.0, 5.0]}
    found = ce.load(Path(__file__).with_name("format2.nc"), ce.SCM(line, inputs=TABLE))
    assert found.point_estimates["slope"] == pytest.approx(19 / 14, rel=1e-5)
    assert set(found.scm.sample(50).years) == set(rows["years"])


def test_a_parameter_is_learned_by_maximum_likelihood(tmp_path):
    scm = ce.SCM(line, inputs=TABLE)
    posterior = ce.fit(scm, TABLE, learn=["slope", "scale"])
    slope = TABLE.years @ (TABLE.pay - 1) / (TABLE.years @ TABLE.years)
    scale = np.sqrt(np.mean((TABLE.pay - 1 - slope * TABLE.years) ** 2))
    assert posterior.point_estimates == pytest.approx({"slope": slope, "scale": scale}, rel=1e-4)
    posterior.save(tmp_path / "fit.nc")
    found = ce.effect(
        ce.load(tmp_path / "fit.nc", scm), outcome="pay", do={"years": lambda x: x + 1}
    )
    assert found.value == pytest.approx(slope, rel=1e-4)
    assert any("point estimates" in note for note in found.notes)
    assert "'kept') was not fitted" in " ".join(posterior.notes)
    assert "maximum likelihood" in repr(posterior)
    with pytest.raises(ce.CausalExemptError, match="Did you mean 'slope'"):
        ce.fit(scm, TABLE, learn="slop")


class Bounded(PyroModule):
    def __init__(self):
        super().__init__()
        self.slope = PyroParam(torch.tensor(0.5), dist.constraints.unit_interval)

    def forward(self, years, pay=None):
        with pyro.plate("data", len(years)):
            pyro.sample("pay", dist.Normal(self.slope * years, 1.0), obs=pay)


def test_a_learned_pyro_param_keeps_its_constraint():
    # Least squares gives a slope of 3, so the likelihood is highest at the upper bound.
    table = TABLE[["years"]].assign(pay=3 * TABLE.years)
    posterior = ce.fit(ce.SCM(Bounded(), inputs=table), table, learn=True)
    assert 0.999 < posterior.point_estimates["slope"] <= 1


@pytest.mark.parametrize("registered", [False, True])
def test_a_neural_mechanism_is_learned(registered, own_state):
    net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    def program(female, years, pay=None):
        pyro.module("net", net)
        sigma = pyro.sample("sigma", dist.HalfNormal(2.0))
        with pyro.plate("data", len(years)):
            mean = net(torch.stack([female, years], -1)).squeeze(-1)
            pyro.sample("y", dist.Normal(mean, sigma), obs=pay)

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"female": rng.integers(2, size=1000), "years": rng.uniform(0, 6, 1000)})
    table["pay"] = np.sin(table.years) - table.female * table.years / 3 + rng.normal(0, 0.3, 1000)
    module = program if registered else idioms.Network()
    before = [weight.clone() for weight in (net if registered else module).parameters()]
    scm = ce.SCM(module, inputs=table, protected="female", output="y", threshold=0)
    posterior = ce.fit(scm, table, learn="net" if registered else True)
    for years, expected in ((lambda years: years < 3, -0.5), (lambda years: years > 3, -1.5)):
        found = ce.effect(posterior, **CONTRAST | {"outcome": "y"}, given={"years": years})
        assert found.value == pytest.approx(expected, abs=0.1)
    influence = ce.cci(posterior, num_draws=8 if registered else None)
    assert any("point estimates" in note for note in influence.notes)
    assert posterior.scm.fallback is None
    assert all(map(torch.equal, before, (net if registered else module).parameters()))

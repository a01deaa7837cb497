"""Fits against conjugate posteriors, and what they leave behind."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

import causalexempt as ce
from causalexempt.inference.samplers import blocks, chains, variational
from causalexempt.inference.samplers.variational import judge
from tests.fitted_models import check_energy

RNG = np.random.default_rng(0)
Z = (RNG.random(60) < 0.3).astype(int)
TABLE = pd.DataFrame({"z": Z, "x": 1.5 * Z + RNG.normal(size=60)})


def shifted():
    share = pyro.sample("share", dist.Beta(2.0, 2.0))
    a = pyro.sample("a", dist.Normal(0.0, 2.0))
    z = pyro.sample("z", dist.Bernoulli(share))
    pyro.deterministic("x", a * z + pyro.sample("u", dist.Normal(0.0, 1.0)))


SCM = ce.SCM(shifted, protected="z", output="x", threshold=1, parameters=["share", "a"])
PRECISION = 1 / 4 + Z.sum()
TRUTH = {
    "share": stats.beta(2 + Z.sum(), 2 + len(Z) - Z.sum()),
    "a": stats.norm(TABLE.x @ Z / PRECISION, PRECISION**-0.5),
}


@pytest.mark.parametrize("method", ["auto", "nuts", "svi", "laplace"])
def test_each_method_finds_the_conjugate_posterior(method, monkeypatch):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    monkeypatch.setattr(chains, "NUTS_WARM_UP", 25)
    monkeypatch.setattr(variational, "_STEPS", 250)
    if method == "nuts":
        monkeypatch.setattr(blocks, "DRAWS", 160)
    posterior = ce.fit(SCM, TABLE, method=method)
    if method == "auto":
        assert posterior.draws.equals(ce.fit(SCM, TABLE).draws)
    assert posterior.converged
    assert posterior.method == {"auto": "hmc"}.get(method, method)
    for name, law in TRUTH.items():
        found = np.quantile(posterior.draws[name], [0.1, 0.5, 0.9])
        assert found == pytest.approx(law.ppf([0.1, 0.5, 0.9]), abs=0.15 * law.std())
    if method == "nuts":
        # The share's logit is sampled in units of its standard deviation.
        variance = special.polygamma(1, TRUTH["share"].args).sum()
        check_energy(posterior.to_arviz(pointwise=False).sample_stats, 2, np.log(variance) / 2)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()  # noqa: NPY002
    assert torch.get_default_dtype() == torch.float32
    assert not pyro.get_param_store().keys()


def test_a_peak_at_the_edge_of_a_support_is_refused():
    def program():
        pyro.sample("x", dist.Uniform(0.0, pyro.sample("end", dist.Pareto(1.0, 2.0))))

    with pytest.raises(ce.CausalExemptError, match="'end' is one beyond which"):
        ce.fit(ce.SCM(program, parameters="end"), {"x": np.linspace(0.1, 5, 30)})


def test_the_seed_decides_the_draws():
    assert not ce.fit(SCM, TABLE, seed=1).draws.equals(ce.fit(SCM, TABLE, seed=2).draws)


def test_counts_stand_for_repeated_rows():
    counts = np.arange(len(TABLE)) % 3
    draws = ce.fit(SCM, TABLE.assign(n=counts), counts="n").draws["a"]
    precision = 1 / 4 + counts @ Z
    assert float(draws.std()) == pytest.approx(precision**-0.5, rel=0.07)
    assert float(draws.mean()) == pytest.approx(counts * Z @ TABLE.x / precision, abs=0.03)


def test_a_posterior_that_the_chains_cannot_explore_is_warned_of(monkeypatch):
    monkeypatch.setattr(variational, "_STEPS", 250)

    def funnel():
        scale = pyro.sample("log_scale", dist.Normal(0.0, 9.0)).exp()
        pyro.sample("offsets", dist.Normal(torch.zeros(3), scale).to_event(1))
        z = pyro.sample("z", dist.Bernoulli(pyro.sample("share", dist.Beta(1.0, 1.0))))
        pyro.deterministic("y", z)

    scm = ce.SCM(funnel, protected="z", output="y", parameters=["log_scale", "offsets", "share"])
    with pytest.warns(ce.CausalExemptWarning, match="SVI has not converged"):
        posterior = ce.fit(scm, TABLE[["z"]], method="svi")
    assert not posterior.converged
    assert "SVI has not converged" in repr(posterior)


@pytest.mark.parametrize(("width", "good"), [(1.0, True), (0.9, True), (0.3, False)])
def test_a_guide_is_judged_by_its_ratios_to_the_posterior(width, good):
    points = width * np.random.default_rng(0).standard_normal((4, 500))
    ratios = stats.norm.logpdf(points) - stats.norm.logpdf(points, scale=width)
    assert judge(ratios, "svi").converged == good


def with_x(mechanism):
    def program():
        a = pyro.sample("a", dist.Normal(1.0, 1.0))
        mechanism(a, pyro.sample("z", dist.Bernoulli(0.5)))

    return ce.SCM(program, protected="z", output="x", threshold=1, parameters="a")


def noisy(function):
    return lambda a, z: pyro.deterministic(
        "x", function(a * z + pyro.sample("u", dist.Normal(0.0, 1.0)))
    )


def counted(a, z):
    pyro.sample("x", dist.Poisson((a * z).exp()))


def detached(a, z):
    pyro.sample("x", dist.Normal(a.detach() * z, 1.0))


def coin(a, z):
    pyro.sample("x", dist.Normal(a * z, 1.0))


@pytest.mark.parametrize(
    ("mechanism", "table", "message"),
    [
        (counted, {"z": [0, 1, 1], "x": [1, 2.5, 3]}, r"Row 1 has x = 2\.5.*[Rr]ound"),
        (noisy(torch.exp), {"z": [0, 1], "x": [1.0, -2.0]}, r"Row 1 has x = -2\.0"),
        (noisy(torch.square), {"z": [0, 1], "x": [1.0, 2.0]}, "'x' cannot be inverted"),
        (noisy(lambda s: (s > 0).float()), {"z": [0, 1], "x": [1, 0]}, "'x' cannot be inverted"),
        (detached, TABLE, "cannot follow the parameter 'a'"),
        (coin, TABLE[["x"]], "column 'z' is missing"),
        (coin, TABLE[["z"]], "column 'x' is missing"),
        (coin, TABLE.rename(columns={"x": "x_"}), "no column 'x', but has 'x_'"),
        (coin, TABLE.assign(z=2), "Row 0: Site 'z' cannot be 2: its values are 0 to 1"),
        (coin, TABLE[:0], "0 rows"),
    ],
)
def test_a_table_that_the_model_cannot_explain(mechanism, table, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.fit(with_x(mechanism), table)


def test_bad_arguments():
    fixed = SCM.do({"share": 0.5, "a": 1.0})
    for call, message in [
        (lambda: ce.fit(SCM, TABLE, method="mcmc"), "method.*'mcmc'"),
        (lambda: ce.fit(SCM, TABLE, latent="x"), "the data has a column 'x'"),
        (lambda: ce.fit(SCM, TABLE, counts="x"), "how many people each row"),
        (lambda: ce.fit(SCM, TABLE, n_jobs=0), "n_jobs takes"),
        (lambda: ce.fit(fixed, TABLE), "no parameters to fit"),
    ]:
        with pytest.raises(ce.CausalExemptError, match=message):
            call()


def test_tables_of_shares_are_drawn_from_their_dirichlet_posteriors():
    counts = np.array([[300, 0, 200], [100, 500, 3]])
    table = pd.DataFrame({"z": np.repeat([0, 1], 3), "job": list("abc") * 2, "n": counts.ravel()})
    posterior = ce.fit_graph([("z", "job")], table, protected="z", counts="n")
    draws = posterior.draws["job ~ shares"].values.reshape(-1, 2, 3)
    assert (posterior.method, posterior.converged) == ("exact", True)
    for (z, job), count in np.ndenumerate(counts + 1):
        marginal = stats.beta(count, counts[z].sum() + 3 - count)
        assert stats.kstest(draws[:, z, job], marginal.cdf).pvalue > 1e-3


def test_a_share_that_is_not_conjugate_is_sampled():
    def program():
        share = pyro.sample("share", dist.Beta(1.0, 1.0))
        pyro.sample("z", dist.Bernoulli(0.1 + 0.8 * share))

    posterior = ce.fit(ce.SCM(program, protected="z", parameters="share"), {"z": [1] + [0] * 9})
    grid = np.linspace(0, 1, 2001)
    weights = stats.binom.pmf(1, 10, 0.1 + 0.8 * grid)
    assert posterior.method == "hmc"
    assert float(posterior.draws["share"].mean()) == pytest.approx(
        grid @ weights / weights.sum(), abs=0.01
    )


@pytest.mark.parametrize("bend", [lambda k: k, lambda k: k.clamp(max=1.0)], ids=["line", "kink"])
def test_moments_stand_in_for_the_rows_only_if_the_model_is_linear(bend):
    def program():
        a, z = pyro.sample("a", dist.Normal(0.0, 1.0)), pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.Normal(a * z + bend(pyro.sample("k", dist.Normal(0.0, 1.0))), 0.7))

    scm = ce.SCM(program, protected="z", parameters="a")
    table = scm.do({"a": 1.0}).sample(200)[["z", "x"]]
    k, a = np.linspace(-6, 6, 601), np.linspace(0.3, 1.7, 141)
    residuals = (
        table.x[table.z == 1].to_numpy()[:, None] - a[:, None, None] - bend(torch.tensor(k)).numpy()
    )
    log_density = np.log(stats.norm.pdf(residuals, 0, 0.7) @ stats.norm.pdf(k)).sum(1) - a**2 / 2
    weights = (
        np.exp(log_density - log_density.max()) / np.exp(log_density - log_density.max()).sum()
    )
    draws = ce.fit(scm, table, method="laplace").draws["a"]
    assert float(draws.mean()) == pytest.approx(a @ weights, abs=0.01)
    assert float(draws.std()) == pytest.approx(
        (a**2 @ weights - (a @ weights) ** 2) ** 0.5, rel=0.06
    )


def test_laplace_says_when_the_posterior_is_far_from_normal():
    def program():
        a = pyro.sample("a", dist.Cauchy(0.0, 1.0))
        pyro.sample("z", dist.Bernoulli(logits=a))

    with pytest.warns(ce.CausalExemptWarning, match="Laplace approximation has not converged"):
        posterior = ce.fit(
            ce.SCM(program, protected="z", parameters="a"), {"z": [1] * 3}, method="laplace"
        )
    assert posterior.diagnostics.pareto_k > 0.5

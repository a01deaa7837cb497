"""The sampled audit, against quadrature, closed forms and the exact audit."""

from importlib import import_module

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from causalexempt.models import canonical2
from scipy.stats import norm

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from causalexempt.audits.query import checked_query
from causalexempt.audits.sampling.estimators import Resolution, SplitEstimator
from causalexempt.audits.sampling.people import Replicate
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.refinement import Replicates
from tests.audits.effort import bits_cut_short, bits_of
from tests.loan_model import CCI, TOTAL, loan
from tests.oracle import unique_information
from tests.quadrature import (
    MEASURES,
    SCENARIOS,
    h,
    shared_noise_split,
    two_critical,
    two_critical_truth,
)
from tests.random_scms import compiled

PARTS = ("visible_exempt", "visible_non_exempt", "masked_exempt", "masked_non_exempt")
NORMAL = dist.Normal(0.0, 1.0)


def check(result, truth, within=0.003):
    """Each value is close, and one seed is held to a 99.9% interval."""
    assert (result.method, result.converged) == ("sampled", True)
    for name, value in zip(MEASURES, truth, strict=True):
        low, high = result.interval(name, 0.999)
        assert getattr(result, name) == pytest.approx(value, abs=within), name
        assert low - 1e-5 <= value <= high + 1e-5, name
    assert min(getattr(result, part) for part in PARTS) >= 0
    assert sum(getattr(result, part) for part in PARTS) == pytest.approx(result.total, abs=1e-12)
    frame = result.to_frame()
    assert ((frame["lower"] <= frame["value"]) & (frame["value"] <= frame["upper"])).all()


def scenario(number):
    return import_module(f"causalexempt.models.scenario{number}")


def scm_of(body, **options):
    def program():
        pyro.deterministic("y", body(pyro.sample("z", dist.Bernoulli(0.5))))

    return ce.SCM(program, protected="z", output="y", **options)


@pytest.mark.parametrize(("number", "sigma"), SCENARIOS)
def test_the_papers_scenarios(number, sigma):
    model = scenario(number)
    check(audit_bits(model.make(sigma), critical=model.critical), SCENARIOS[number, sigma])


@pytest.fixture(scope="module")
def two_critical_audit():
    return audit_bits(two_critical(), critical=["x1", "x2"])


def test_two_continuous_critical_features_in_every_split(two_critical_audit):
    truth, splits = two_critical_truth()
    check(two_critical_audit, truth)
    pilot = PilotRun(checked_query(two_critical(), ["x1", "x2"]))
    for latent in pilot.shared:
        estimator = SplitEstimator(SplitPlan(pilot, [latent]), gap=1e-5)
        found = estimator(Resolution(2, 6), Replicate(0, 0), 1)["split"][0].value
        assert found == pytest.approx(splits[latent,], abs=0.003)


def test_all_splits_of_a_sampled_audit():
    listed = audit_bits(canonical2.scm, critical="coding", method="sampled", splits="all").splits
    assert [row.value for row in listed] == pytest.approx([1, 1, 1.5, 1.5], abs=0.003)


def test_the_effects_in_output_units(two_critical_audit):
    result = two_critical_audit
    assert (result.cci, result.path_specific) == pytest.approx((1.25, 0.5))
    assert result.flip_rate == pytest.approx(2 * norm.cdf(1.25 / 3**0.5) - 1, abs=0.003)


def test_a_fair_model_has_no_bias():
    def body(z):
        return pyro.sample("x", dist.Normal(0.3 * z, 1.0)) - 0.3 * z

    result = audit_bits(scm_of(body, threshold=0.1), critical="x")
    assert (result.total, result.non_exempt, result.cci) == (0, 0, 0)


@pytest.mark.parametrize("read_through_x", [True, False])
def test_a_model_that_sees_z_only_through_the_critical_feature_is_exempt(read_through_x):
    def body(z):
        raw = (z + pyro.sample("u", NORMAL)).exp() + pyro.sample("w", dist.Gamma(2.0, 1.0))
        x = pyro.deterministic("x", raw)
        return (x if read_through_x else raw) + pyro.sample("v", NORMAL)

    bits = bits_of(scm_of(body, threshold=4), "x")
    assert bits["total"] > 0.2
    assert bits["non_exempt"] < 1e-6


@pytest.mark.parametrize(("seed", "latents"), [(1, 3), (2, 3), (7, 3), (144, 4)])
def test_sampled_and_exact_agree_on_discrete_models(seed, latents):
    scm = compiled(seed, latents)
    exact, sampled = (audit_bits(scm, critical="x0", method=m) for m in ("exact", "sampled"))
    check(sampled, [getattr(exact, name) for name in MEASURES])
    if latents == 4:
        assert 0 < len(exact.split.u_a) < 4


def on_a_lattice(body):
    """The model with normal latents, and a fine discrete copy of it that can be audited exactly."""

    def lattice(name):
        points = torch.arange(-60, 61) / 16
        return points[pyro.sample(name, dist.Categorical((-(points**2) / 2).exp()))]

    return [
        scm_of(lambda z, noise=noise: body(z, noise), threshold=0.5 + 1 / 512)
        for noise in (lambda name: pyro.sample(name, NORMAL), lattice)
    ]


@pytest.mark.parametrize(
    "mechanism",
    [
        lambda x: x,
        lambda x: x.clamp(0, 1.5),
        lambda x: x**2,
        lambda x: (x + 1 / 32).floor(),
    ],
    ids=["invertible", "clipped", "two roots", "discrete"],
)
def test_critical_features_of_each_kind(mechanism):
    def body(z, noise):
        x = pyro.deterministic("x", mechanism(z + (u := noise("u"))))
        return x - 0.5 * u + noise("v") - 1 / 64 + 1 / 32 - 1 / 512

    continuous, discrete = on_a_lattice(body)
    exact = audit_bits(discrete, critical="x", method="exact", tol=1e-4)
    bits = bits_of(continuous, "x")
    assert bits.converged
    for name in MEASURES:
        assert bits[name] == pytest.approx(getattr(exact, name), abs=0.005), name


def test_intersectional_groups_with_a_continuous_ancestor():
    def program():
        old = pyro.deterministic("old", pyro.sample("age", NORMAL) > 0)
        race = pyro.sample("race", dist.Categorical(torch.tensor([0.5, 0.3, 0.2])))
        pyro.sample("y", dist.Normal(1.0 * (old & (race == 0)), 1.0))

    scm = ce.SCM(program, protected=["old", "race"], output="y", threshold=0.5)
    flips, rate = 2 * norm.cdf(0.5) - 1, norm.cdf(0.5)
    visible = h(0.25 * rate + 0.75 * (1 - rate)) - h(rate)
    result = audit_bits(scm, critical="race")
    assert (result.total, result.visible, result.non_exempt) == pytest.approx(
        (flips * h(0.25), visible, flips * 0.5), abs=0.003
    )


def test_an_ignored_latent_is_not_a_mask():
    def body(z):
        return (z + (pyro.sample("coin", NORMAL) > 0)) % 2

    assert audit_bits(scm_of(body), critical=()).non_exempt == pytest.approx(1)
    assert audit_bits(scm_of(body), critical=(), ignore_latents="coin").non_exempt < 0.003


@pytest.mark.parametrize("ignored", ["u0", "u1"])
def test_ignored_latents_agree_with_the_exact_audit(ignored):
    scm, options = compiled(4), {"critical": "x0", "ignore_latents": ignored}
    exact = audit_bits(scm, **options)
    sampled = audit_bits(scm, method="sampled", tol=0.005, **options)
    check(sampled, [getattr(exact, name) for name in MEASURES], within=0.005)


def test_a_real_valued_output_has_the_bits_of_its_deciles_and_cci_takes_it_as_it_is():
    shifted = scm_of(lambda z: 100 * z + pyro.sample("u", NORMAL))
    assert ce.audit(shifted, critical=(), tol=0.02).visible == pytest.approx(1, abs=0.01)
    scm = scm_of(lambda z: z * pyro.sample("u", NORMAL))
    low, high = ce.cci(scm).interval(level=0.999)
    assert low <= (2 / np.pi) ** 0.5 / 2 <= high <= low + 0.001


def test_the_gumbel_coupling_is_free_of_the_order_of_levels():
    table = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]).double()
    # The chance that the same level wins both races, summed over the levels.
    stays = sum(1 / (table / table[:, [k]]).max(0).values.sum() for k in range(3)).item()
    for order in ([0, 1, 2], [1, 0, 2]):
        scm = scm_of(
            lambda z, order=order: pyro.sample("x", dist.Categorical(table[z.long()][order])),
            coupling="gumbel",
        )
        result = audit_bits(scm, critical=())
        assert (result.method, result.coupling) == ("sampled", {"x": "gumbel"})
        assert result.total == pytest.approx(1 - stays, abs=0.003)


def test_the_seed_decides_the_answer():
    scm = scenario(1).scm
    first, again = (ce.audit(scm, critical="x1", tol=0.1).to_dict() for _ in range(2))
    other = audit_bits(scm, critical="x1", tol=0.1, seed=1).to_dict()
    assert first == again
    assert first["non_exempt"] != other["non_exempt"]


def test_tol_drives_refinement_and_a_miss_is_reported():
    low, high = bits_of(scenario(1).scm, "x1", tol=0.0007).estimates["non_exempt"].interval()
    assert high - low <= 0.0014
    with pytest.warns(ce.CausalExemptWarning, match="short of tol"):
        result = audit_bits(scenario(1).scm, critical="x1", tol=1e-5, time_limit=0.01)
    assert not result.converged


def test_too_few_draws_for_a_fine_grained_feature_clear_nobody():
    def body(z):
        bits = pyro.sample("x", dist.Bernoulli((0.49 + 0.02 * z).expand(40)).to_event(1))
        return z + 0 * bits.sum()

    bits = bits_cut_short(scm_of(body), "x", effort=2**-9, ignore_latents="x")
    assert bits.estimates["non_exempt"].interval()[1] >= 0.98
    assert bits.notes[-1].endswith("Giving tol allows more work.")


def test_a_shared_latent_leaves_a_combination_of_critical_features_exact():
    # With u1 and u2 in U_a, x1 - x2 is a function of T. Uni does not change under a bijection of
    # X_c, so naming that difference as a feature of its own must give the same value.
    def program():
        z = pyro.sample("z", dist.Bernoulli(0.5))
        k, u1, u2, v = (pyro.sample(n, dist.Normal(0.0, 1.0)) for n in ("k", "u1", "u2", "v"))
        x1 = pyro.deterministic("x1", z + u1 + 0.7 * k)
        x2 = pyro.deterministic("x2", u2 + 0.7 * k)
        pyro.deterministic("gap", z + u1 - u2)
        pyro.deterministic("y", x1 + x2 + 2 * z + v)

    scm = ce.SCM(program, protected="z", output="y", threshold=1.5)
    truth, values = shared_noise_split(loading=0.7, direct=2), []
    for critical in (["x1", "x2"], ["gap", "x2"]):
        pilot = PilotRun(checked_query(scm, critical))
        plan = SplitPlan(pilot, ["u1", "u2"])
        assert bool(plan.level_set) == ("x1" in critical)
        estimator = SplitEstimator(plan, gap=1e-3)
        values.append(estimator(Resolution(2, 2), Replicate(0, 0), 1)["split"][0].value)
    assert values[0] == pytest.approx(values[1], abs=0.01)
    assert values == pytest.approx([truth, truth], abs=0.01)


def test_a_support_that_depends_on_the_group():
    def body(z):
        x = pyro.sample("x", dist.Uniform(0.0, 1 + z))
        return 2 * x - 1 + z + pyro.sample("b", NORMAL) > 1

    grid = (np.arange(10_000) + 0.5) / 10_000
    rates = [norm.sf(2 - z - 2 * grid * (1 + z)).mean() for z in (0, 1)]
    # All that x says of z is whether it is above 1.
    truth = unique_information(
        np.array([[1 - p, p] for p in rates]) / 2, np.array([[2, 0], [1, 1]]) / 4
    )
    low, high = bits_of(scm_of(body), "x", tol=0.01).estimates["visible_non_exempt"].interval(0.999)
    assert low <= truth <= high <= low + 0.02


def test_the_loan_model():
    bits = bits_of(ce.SCM(loan, protected="G", output="score", threshold=0.5), ())
    assert (bits["total"], bits["cci"]) == pytest.approx((TOTAL, CCI), abs=0.002)


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("side", [1, -1])
def test_the_rate_of_the_bias_is_measured(rate, side):
    measured = np.zeros((8, 3, 3))
    measured[..., 0] = 0.5 + side * 0.1 * rate ** np.array([3, 2, 1])
    found = Replicates.of(measured)
    assert (found.mean, found.bias) == pytest.approx((0.5, 0.1 * rate**3))


def test_a_value_that_keeps_growing_has_no_upper_end():
    measured = np.zeros((8, 3, 3))
    measured[..., 0] = [0.008, 0.001, 0]
    assert Replicates.of(measured).uncertainty.interval(0.95) == (pytest.approx(0.008), np.inf)

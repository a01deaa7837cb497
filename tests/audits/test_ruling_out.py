"""The lower bounds that rule splits out, against brute force and quadrature."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from scipy.sparse import csr_array

import causalexempt as ce
from causalexempt.audits.query import checked_query
from causalexempt.audits.sampling import pilot, search
from causalexempt.audits.sampling.dual import dual_bound
from tests.audits.effort import bits_cut_short, bits_of
from tests.quadrature import shared_noise_split, two_critical, two_critical_truth
from tests.random_scms import CHAIN, random_chain


def program():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    k, u1, u2, v = (pyro.sample(n, dist.Normal(0.0, 1.0)) for n in ("k", "u1", "u2", "v"))
    x1, x2 = pyro.deterministic("x1", z + u1 + k), pyro.deterministic("x2", u2 + k)
    pyro.deterministic("curved", u2 + k.sinh())
    pyro.deterministic("y", x1 + x2 + z + v)


SCM = ce.SCM(program, protected="z", output="y", threshold=1.5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("u_a", [["u1"], ["u0", "u2"]])
def test_the_dual_bound_is_below_the_exact_value_and_close(seed, u_a):
    chain = random_chain(seed)
    target = ["z", *u_a]
    source = ["y", *(name for name in chain.latents if name not in u_a)]
    exact = chain.unique(target, source, CHAIN)
    tables = chain.pair(target, source), csr_array(chain.pair(target, CHAIN))
    assert dual_bound(*tables, gap=1)[0] <= exact + 1e-6
    assert exact - 0.002 <= dual_bound(*tables, gap=1e-3)[0] <= exact + 1e-6


def test_the_interval_of_a_chain_holds_the_exact_value():
    scm = random_chain(0).scm()
    exact = ce.audit(scm, critical=CHAIN, method="exact").non_exempt
    bits = bits_of(scm, CHAIN, method="sampled", tol=0.02)
    low, high = bits.estimates["non_exempt"].interval(0.999)
    assert bits.converged
    assert 0 < low <= exact <= high


def test_the_error_of_the_grid_is_taken_off():
    truth = shared_noise_split(loading=1, direct=1)
    run = pilot.PilotRun(checked_query(SCM, ["x1", "x2"]))
    candidate = search.SampledSearch(run, 0.01).candidate(("u1", "u2"))
    for _ in range(2):
        assert candidate._refine_bound()
    assert truth - 0.03 < candidate.lower < truth < candidate.estimate.mean


def test_a_split_whose_features_have_densities_leaves_the_grid():
    """With only k in U_a, each feature keeps noise of its own, which hides the points of T."""
    run = pilot.PilotRun(checked_query(SCM, ["x1", "x2"]))
    candidate = search.SampledSearch(run, 0.01).candidate(("k",))
    for _ in range(3):
        assert candidate.refine(np.inf)
    assert candidate.upper < np.inf


def test_splits_that_are_never_tried_share_a_floor(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCHED_LATENTS", 1)
    _, _, visible_non_exempt, non_exempt = two_critical_truth()[0]
    bits = bits_of(two_critical(), ["x1", "x2"], effort=2**-4)
    assert visible_non_exempt < bits.estimates["non_exempt"].interval()[0] < non_exempt


def test_a_split_that_was_only_bounded_is_noted(monkeypatch):
    # Only this split has a curved level set, and the others take most of the time.
    monkeypatch.setattr(search, "every_split", lambda _: [(("u1", "u2"), ("k",))])
    bits = bits_cut_short(SCM, ["x1", "curved"], effort=2**-12)
    assert any("could not be ruled out" in note for note in bits.notes)

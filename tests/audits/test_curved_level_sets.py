"""Critical features whose shared noise is not additive, so that twins cannot follow it."""

import pyro
import pyro.distributions as dist

import causalexempt as ce
from causalexempt.audits.query import checked_query
from causalexempt.audits.sampling import pilot, search
from tests.audits.effort import bits_cut_short
from tests.quadrature import shared_noise_split


def program():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    k, u1, u2, v = (pyro.sample(n, dist.Normal(0.0, 1.0)) for n in ("k", "u1", "u2", "v"))
    x1, x2 = pyro.deterministic("x1", z + u1 + k), pyro.deterministic("x2", u2 + k)
    pyro.deterministic("curved", u2 + k.sinh())
    pyro.deterministic("y", x1 + x2 + z + v)


SCM = ce.SCM(program, protected="z", output="y", threshold=1.5)


def estimate(critical):
    run = pilot.PilotRun(checked_query(SCM, critical))
    candidate = search.SampledSearch(run, 0.01).candidate(("u1", "u2"))
    for _ in range(3):
        candidate.refine(1)
    return candidate


def test_bins_along_a_level_set_claim_no_upper_bound_below_the_truth(monkeypatch):
    truth = shared_noise_split(loading=1, direct=1)
    # The noise is additive, so that the truth is known. Here it is handled as if it were not.
    monkeypatch.setattr(pilot.SplitPlan, "_partitions", lambda *_: False)
    binned = estimate(["x1", "x2"])
    assert binned.lower <= truth <= binned.upper


def test_a_split_that_was_only_bounded_is_noted(monkeypatch):
    # Only this split has a curved level set, and the others take most of the time.
    monkeypatch.setattr(search, "every_split", lambda _: [(("u1", "u2"), ("k",))])
    bits = bits_cut_short(SCM, ["x1", "curved"], effort=2**-12)
    assert any("not additive" in note for note in bits.notes)

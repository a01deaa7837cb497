"""Critical features whose shared noise is not additive, so that twins cannot follow its ridges."""

import pyro
import pyro.distributions as dist
import pytest

import causalexempt as ce
from causalexempt.audits.request import checked_request
from causalexempt.audits.sampling import race, study
from causalexempt.scm.api import model_of


def program():
    z = pyro.sample("z", dist.Bernoulli(0.5))
    k, u1, u2, v = (pyro.sample(n, dist.Normal(0.0, 1.0)) for n in ("k", "u1", "u2", "v"))
    x1, x2 = pyro.deterministic("x1", z + u1 + k), pyro.deterministic("x2", u2 + k)
    pyro.deterministic("gap", z + u1 - u2)
    pyro.deterministic("curved", u2 + k.exp())
    pyro.deterministic("y", x1 + x2 + z + v)


SCM = ce.SCM(program, protected="z", output="y", threshold=1.5)


def series(critical):
    pilot = study.run_pilot(checked_request(model_of(SCM), critical))
    return race.Race(pilot, 0.01).series(("u1", "u2"))


def test_bins_along_a_ridge_claim_no_upper_bound_below_the_truth(monkeypatch):
    # A bijection of the critical features changes nothing, and this one has no ridge.
    truth = series(["gap", "x2"]).mean
    monkeypatch.setattr(study, "ridge_plan", lambda *_: None)
    low, high = series(["x1", "x2"]).spread.interval(0.95)
    assert low <= truth <= high


def test_a_split_that_was_only_bounded_is_noted(monkeypatch):
    monkeypatch.setattr(race, "_RUNS", 2**14)
    with pytest.warns(ce.CausalExemptWarning, match="short of tol"):
        result = ce.audit(SCM, critical=["x1", "curved"], tol=0.03)
    assert any("not additive" in note for note in result.notes)

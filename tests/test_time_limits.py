"""A time limit gives the best result so far, and progress shows the time left."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from causalexempt.models import canonical2, scenario1

import causalexempt as ce
from causalexempt import progress
from tests import fitted_models as models
from tests.quadrature import SCENARIOS

NO_TIME = 1e-9


def test_a_sampled_audit_that_is_cut_short_holds_the_truth():
    with pytest.warns(ce.CausalExemptWarning, match="The time limit was reached"):
        result = ce.audit(scenario1.make(0.5), critical="x1", time_limit=NO_TIME)
    low, high = result.interval("non_exempt")
    assert not result.converged
    assert low <= SCENARIOS[1, 0.5][3] <= high


def test_time_to_spare_changes_nothing():
    for scm, critical in ((scenario1.scm, "x1"), (canonical2.scm, "coding")):
        timed, free = (
            ce.audit(scm, critical=critical, tol=0.03, time_limit=t) for t in (600, None)
        )
        assert timed.to_dict() == free.to_dict()


@pytest.mark.filterwarnings("ignore:The time limit was reached")
@pytest.mark.parametrize("name", ["discrete", "additive"])
def test_a_posterior_audit_that_is_cut_short_widens_its_interval(name):
    make, truth, oracle = models.CASES[name]
    draws = {key: np.array([value] * 80) for key, value in truth.items()}
    draws["share"] = np.random.default_rng(0).beta(40, 60, 80)
    result = ce.audit(models.posterior_of(make(), **draws), critical="x1", time_limit=NO_TIME)
    ends = [oracle(**truth | {"share": q}) for q in np.quantile(draws["share"], [0.025, 0.975])]
    low, high = result.interval("non_exempt")
    assert low <= min(ends) <= max(ends) <= high
    assert (result.converged, result.draws["total"].size) == (False, 8)
    assert "8 of 80 draws" in " ".join(result.notes)
    assert "part of each interval" in " ".join(repr(result).split())


def test_a_fit_that_is_cut_short_says_so():
    make, truth, _ = models.CASES["additive"]
    table = make().do(truth).sample(500)[["z", "x1", "x2"]]
    with pytest.warns(ce.CausalExemptWarning, match="time limit.*normal at the posterior's peak"):
        posterior = ce.fit(make(), table, time_limit=NO_TIME)
    assert (posterior.converged, posterior.method) == (False, "laplace")
    assert float(posterior.draws["a"].mean()) == pytest.approx(
        table.x1[table.z == 1].mean(), abs=0.02
    )


@pytest.mark.filterwarnings("ignore:The time limit was reached")
def test_the_flag(run):
    code, printed, _ = run("audit", "scenario1", "--time-limit", NO_TIME, "--json")
    assert (code, json.loads(printed)["converged"]) == (0, False)
    assert "time_limit takes seconds" in run("audit", "scenario1", "--time-limit", "0")[2]


@pytest.mark.parametrize("limit", [0, -1, "60", True, float("nan")])
def test_a_bad_limit(limit):
    with pytest.raises(ce.CausalExemptError, match="time_limit takes seconds"):
        ce.audit(canonical2.scm, critical="coding", time_limit=limit)


@pytest.fixture
def shown(monkeypatch):
    """The lines that a notebook shows of work that has taken 30 seconds."""
    shown, clock = [], iter([0, 30, 30])
    handle = SimpleNamespace(update=lambda data, raw: shown.append(data.get("text/plain")))
    notebook = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(display=lambda *_, **__: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    return shown


def test_a_notebook_shows_the_time_left_of_nested_work(shown):
    with progress.progress("Fitting", 2):
        with progress.progress("A chore that is no stage", 10) as advance:
            advance(10)
        with progress.unit_of(1), progress.progress("Sampling", 10) as advance:
            advance(5)
    assert shown == ["Fitting [#####...............] 25%, about 0:01:30 left", None]

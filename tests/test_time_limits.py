"""A time limit gives the best result so far, and progress shows the time left."""

import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from causalexempt.models import canonical2, scenario1
from rich.console import Console

import causalexempt as ce
from causalexempt import work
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


@pytest.mark.parametrize(
    "command",
    [
        ["effect", "canonical2", "--outcome", "score", "--do", "gender=1"],
        ["sensitivity", "canonical2", "--stability", "1"],
    ],
)
def test_other_commands_pass_on_their_limit_and_workers(run, monkeypatch, command):
    def refuse(scm, *, n_jobs, time_limit, **_):
        raise ce.CausalExemptError(f"{n_jobs} workers for {time_limit / 60:.0f} minutes")

    monkeypatch.setitem(vars(ce), command[0], refuse)
    assert "3 workers for 10 minutes" in run(*command, "--jobs", 3, "--time-limit", 600)[2]


@pytest.mark.parametrize("limit", [0, -1, "60", True, float("nan")])
def test_a_bad_limit(limit):
    with pytest.raises(ce.CausalExemptError, match="time_limit takes seconds"):
        ce.audit(canonical2.scm, critical="coding", time_limit=limit)


def half_of_the_first_stage(monkeypatch):
    """An eighth of the work is done after half a second, and each further eighth takes 15."""
    clock = SimpleNamespace(time=lambda: 0, monotonic=lambda: now)
    monkeypatch.setattr(work, "time", clock)
    now = 0
    with work.progress("Fitting", 2):
        with work.progress("A chore that is no stage", 10) as advance:
            advance(10)
        with work.unit_of(1), work.progress("Sampling", 4) as advance:
            now = 0.5
            advance(1)
            now = 15.5
            advance(1)


def test_a_notebook_shows_the_time_left_of_nested_work(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda content, raw=False: shown.append(content))
    notebook = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(display=lambda *_, **__: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    half_of_the_first_stage(monkeypatch)
    bar, cleared = shown
    text = io.StringIO()
    Console(file=text, force_jupyter=False).print(bar)
    description, *_, share, left = text.getvalue().split()
    assert (description, share, left, cleared) == ("Fitting", "25%", "0:01:30", {})


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_written_only_to_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    half_of_the_first_stage(monkeypatch)
    assert ("0:01:30" in stream.getvalue()) == is_terminal
    assert sys.stderr is stream


def test_recourse_that_is_cut_short_gives_plans_that_work_and_says_so():
    people = scenario1.scm.sample(20)[["z", "x1", "x2", "x3"]]
    asked = {"people": people, "actions": {"x3": (-9, 9)}}
    hasty = ce.recourse(scenario1.scm, **asked, time_limit=NO_TIME)
    patient = ce.recourse(scenario1.scm, **asked)
    assert (hasty.plans.chance == 1).all()
    assert hasty.plans.cost.sum() > patient.plans.cost.sum()
    assert ["time limit" in " ".join(found.notes) for found in (hasty, patient)] == [True, False]

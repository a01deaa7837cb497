"""Diagnostics on chains whose faults are known, and ArviZ's own functions on our containers."""

import json
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import causalexempt as ce
from causalexempt.inference.draws import export
from causalexempt.inference.draws.record import FitRecord, mcmc_diagnostics, summarise
from causalexempt.inference.likelihood.observations import Observations

CALM = np.zeros((4, 1000), bool)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((4, 1000, *shape))


def record_of(parameters):
    seen = Observations({"a/b": np.array([[1.0], [np.nan]]), "row": np.eye(2)}, np.array([2.0, 3]))
    statistics = {"lp": normal(), "diverging": CALM}
    return FitRecord(parameters, statistics, seen, mcmc_diagnostics(parameters, CALM), "nuts", 0)


def test_independent_draws_converge_whatever_their_units_and_constants():
    corner = np.stack([np.ones((4, 1000)), normal()], axis=-1)
    found = mcmc_diagnostics({"tiny": 1e-20 * normal(seed=1), "factor": corner}, CALM)
    assert found.converged
    assert found.r_hat == pytest.approx(1, abs=0.005)
    assert found.ess_bulk == pytest.approx(4000, rel=0.15)
    assert found.divergences == 0


def test_the_sample_size_of_an_autoregression_is_the_textbook_one():
    slow = lfilter([1], [1, -0.9], normal(), axis=1)
    found = mcmc_diagnostics({"fine": normal(seed=1), "slow": slow}, CALM)
    assert found.ess_bulk == pytest.approx(4000 * 0.1 / 1.9, rel=0.3)
    assert any("ESS" in problem and "'slow'" in problem for problem in found.problems)


@pytest.mark.parametrize(
    ("draws", "said"),
    [
        (normal(2) + np.array([0, 1]) * np.arange(4)[:, None, None], "disagree about 'w[1]'"),
        (np.arange(4.0)[:, None] * np.ones(1000), "disagree about 'w'"),
        (normal()[:1] + np.linspace(0, 2, 1000), "disagree about 'w'"),
        (np.ones((4, 1000)), "never moved"),
        (normal()[:, :3], "too short"),
        (np.where(normal() > 3, np.nan, 1), "'w' are NaN"),
    ],
)
def test_broken_chains_are_named(draws, said):
    found = mcmc_diagnostics({"w": draws}, np.zeros(draws.shape[:2], bool))
    assert not found.converged
    assert said in found.problems[0]


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
@pytest.mark.parametrize("memory", [-0.3, 0.0, 0.8])
def test_the_diagnostics_are_arvizs(memory):
    import arviz

    draws = np.exp(lfilter([1], [1, -memory], normal(), axis=1) + 0.05 * np.arange(4)[:, None])
    found = mcmc_diagnostics({"w": draws}, CALM)
    dataset = export.named_dataset({"w": draws})
    assert found.r_hat == pytest.approx(float(arviz.rhat(dataset)["w"]), abs=1e-6)
    assert found.ess_bulk == pytest.approx(float(arviz.ess(dataset)["w"]), rel=0.05)
    tail = arviz.ess(dataset, method="tail", prob=(0.05, 0.95))["w"]
    assert found.ess_tail == pytest.approx(float(tail), rel=0.05)


def test_one_divergence_is_a_problem():
    diverging = CALM.copy()
    diverging[2, 5] = True
    (problem,) = mcmc_diagnostics({"w": normal()}, diverging).problems
    assert problem.startswith("1 of 4,000 draws were divergences")


def test_the_summary_has_the_moments_and_quantiles_of_a_normal():
    summary = summarise(record_of({"w": 3 + 2 * normal(2), "one": np.ones((4, 1000))}))
    row = summary.to_frame().loc["w[1]"]
    assert row[["value", "sd", "lower", "upper"]].tolist() == pytest.approx(
        [3, 2, 3 - 3.92, 3 + 3.92], abs=0.2
    )
    assert summary.interval("w[0]", 0.5) == pytest.approx((3 - 1.349, 3 + 1.349), abs=0.1)
    assert summary.parameters["one"].r_hat is None
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["people"] == 5
    assert "Converged" in repr(summary)


def test_the_text_leads_with_the_problems_and_stays_short():
    text = repr(summarise(record_of({"w": normal(40).cumsum(axis=1)})))
    assert text.index("NOT CONVERGED") < text.index("Warning:") < text.index("95% interval")
    assert "20 of 40 rows" in text


def test_variational_draws_get_no_r_hat():
    record = replace(record_of({"w": normal()}), statistics={"lp": normal()}, method="svi")
    assert summarise(record).to_frame()["r_hat"].isna().all()


def test_arviz_summarises_and_plots_whatever_the_names():
    names = ["slope", "draw", "a/b", "w", "w_dim_0"]
    record = record_of(
        {name: k + normal(*[2] * (name == "w"), seed=k) for k, name in enumerate(names)}
    )
    data = ce.Posterior(record, None).to_arviz()
    import arviz
    import matplotlib.pyplot as plt

    means = arviz.summary(data)["mean"].astype(float)
    assert means.tolist() == pytest.approx([0, 1, 2, 3, 3, 4], abs=0.06)
    assert list(means.index[:3]) == ["slope", "draw_", "a|b"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        arviz.plot_trace(data, var_names=["slope"])
    assert any(axis.lines for axis in plt.gcf().axes)
    plt.close("all")
    data.posterior["slope"].values[:] = 9
    assert abs(record.parameters["slope"].mean()) < 0.1


def test_arviz_is_imported_late():
    code = (
        "import sys, numpy as np; from causalexempt import Posterior\n"
        "from causalexempt.inference.draws.record import mcmc_diagnostics\n"
        "mcmc_diagnostics({'w': np.arange(40.0).reshape(2, 20)}, np.zeros((2, 20)))\n"
        "assert 'arviz' not in sys.modules\n"
        # Tearing torch down takes a while, and shows nothing.
        "import os; os._exit(0)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Warning" not in run.stderr


def test_arviz_is_imported_in_silence(tmp_path, monkeypatch, recwarn):
    # ArviZ 0.23 keeps a stamp in its cache, so as to warn only once a day.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delitem(sys.modules, "arviz", raising=False)
    ce.Posterior(record_of({"w": normal()}), None).to_arviz()
    assert "arviz" in sys.modules
    assert not recwarn

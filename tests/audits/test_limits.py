"""Each question of a causal model keeps a time limit, and shares its work with no effect."""

import numpy as np
import pytest
from causalexempt.models import canonical2
from joblib import parallel_config

import causalexempt as ce
from tests import fitted_models as models

NO_TIME = 1e-9
PEOPLE = {"z": [0, 1], "x1": [0.0, 1.0]}


@pytest.fixture(scope="module")
def posterior():
    make, truth, _ = models.CASES["discrete"]
    draws = {name: np.array([value] * 40) for name, value in truth.items()}
    draws["share"] = np.random.default_rng(0).beta(40, 60, 40)
    return models.posterior_of(make(), **draws)


CALLS = {
    "effect": lambda fit, **limit: ce.effect(fit, outcome="x2", do={"z": 1}, **limit),
    "proxies": lambda fit, **limit: ce.proxies(fit, critical="x1", **limit),
    "total": ce.total_bias,
    "cci": ce.cci,
    "exemptions": lambda fit, **limit: ce.compare_exemptions(fit, ["x1"], **limit),
}


@pytest.mark.parametrize("name", CALLS)
def test_fewer_draws_are_used_and_the_result_says_so(posterior, name):
    result = CALLS[name](posterior, time_limit=NO_TIME)
    assert "time limit" in " ".join(repr(result).split())


def test_each_person_gets_fewer_twins(posterior):
    roles = {"critical": "x1", "reference": 0}
    rough, fine = (ce.affected(posterior, PEOPLE, time_limit=t, **roles) for t in (NO_TIME, None))
    assert rough.attrs["draws"] <= 32 < fine.attrs["draws"]
    assert (rough.change - fine.change).abs().le(4 * rough.standard_error + 0.1).all()


def test_the_search_for_justifiable_fairness_is_given_up():
    result = ce.compare_measures(canonical2.scm, critical="coding", time_limit=NO_TIME)
    assert result.justifiable is None
    assert result.interval("non_exempt")[0] <= 1 <= result.interval("non_exempt")[1]


def test_workers_change_nothing(posterior):
    with parallel_config("threading"):
        alone, shared = (ce.affected(posterior, PEOPLE, critical="x1", n_jobs=n) for n in (1, 2))
    assert alone.equals(shared)

"""The causal model that an audit of a trained model fits when it is asked for one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalexempt as ce
from causalexempt.inference.graphs.logits import banded_dichotomies, dichotomies

QUICK = {"protected": "sex", "critical": "test", "reference": "M", "tol": 0.3}


def world(people, seed=0, twin=False):
    """With ``twin``, each woman's features but for the test are those of a man."""
    rng = np.random.default_rng(seed)
    woman = rng.random(people) < 0.4
    test, seen = rng.normal(-0.4 * woman, 1), woman * (not twin)
    odds = np.column_stack([0 * test, 2 * seen - 1, 0.5 * test, 0 * test - 3])
    job = (odds + rng.gumbel(size=odds.shape)).argmax(1)
    income = np.exp(rng.normal(0.3 * test, 0.8))
    return pd.DataFrame(
        {
            "sex": np.where(woman, "F", "M"),
            "test": test,
            "job": pd.Categorical.from_codes(job, ["clerk", "nurse", "NA", "=pilot"]),
            "income": np.where(rng.random(people) < expit(1.5 * seen - 2), np.nan, income),
            "stars": np.digitize(test + rng.logistic(size=people), [-2, -1, 0, 1]),
        }
    )


def rule(x):
    return x.test - 1.5 * (x.job == "nurse") - x.income.isna() + 0.1 * x.stars


@pytest.fixture(scope="module")
def audited():
    table = world(3000)
    return table, ce.audit_model(rule, table, **QUICK, threshold=0)


def test_it_is_fitted_once_on_request_and_has_the_worlds_gap(audited):
    table, found = audited
    assert found.posterior is found.posterior
    assert found.order == ("sex", "test", "job", "income", "stars")
    people, twins = (world(400_000, 1, twin) for twin in (False, True))
    truth = ((rule(people) > 0) * 1.0 - (rule(twins) > 0))[people.sex == "F"].mean()
    women = table[table.sex == "F"].head(600)
    each = ce.affected(found.posterior, women, critical="test", reference="M")
    assert each.change.mean() == pytest.approx(truth, abs=0.045)
    assert found.gaps.unexplained_lower["F"] < truth < found.gaps.unexplained_upper["F"]


def test_a_table_that_cannot_be_modelled_is_still_audited():
    found = ce.audit_model(rule, world(300).assign(id=range(300)), **QUICK)
    with pytest.raises(ce.CausalExemptError, match=r"the audit stands.*'id'.*identifier"):
        _ = found.posterior


def test_its_posterior_takes_people_with_gaps_and_is_saved_whole(audited, tmp_path):
    table, found = audited
    people = table.iloc[:60]
    each = ce.affected(found.posterior, people, critical="test", reference="M")
    men = people.sex == "M"
    assert not each.change[men].any()
    assert each.twin_income[men].tolist() == pytest.approx(people.income[men].tolist(), nan_ok=True)
    assert each.twin_job[men].tolist() == people.job[men].tolist()
    assert each.twin_stars[men].tolist() == people.stars[men].tolist()
    assert each.lowered[rule(people) > 0].max() == 0 < each.lowered.max()
    found.posterior.save(tmp_path / "fit.nc")
    simulated = ce.load(tmp_path / "fit.nc").scm.sample(20_000)
    assert simulated.income.isna().mean() == pytest.approx(table.income.isna().mean(), abs=0.015)
    assert not found.posterior.check().rejected


@pytest.mark.parametrize("counts", [[5, 1, 1, 9, 2], list(range(1, 40)), [900, *[3] * 30]])
def test_the_chances_of_a_tree_add_up(counts):
    cut, bands = banded_dichotomies(counts := np.array(counts), [4, 3])
    assert bands[2] < bands[3] < bands[4]
    for sides in (dichotomies(counts), banded_dichotomies(counts)[0], cut):
        odds = np.random.default_rng(0).normal(size=(len(sides), 1))
        chances = np.where(sides, expit(np.array(sides) * odds), 1).prod(axis=0)
        assert chances.sum() == pytest.approx(1)


def test_its_result_is_not_taken_for_its_posterior(audited):
    with pytest.raises(ce.CausalExemptError, match=r"not a ModelAudit. Pass its \.posterior"):
        ce.sensitivity(audited[1], critical=(), stability=[1])


def test_a_number_is_kept_within_the_band_that_is_its_group():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(19, 70, 800), "test": rng.integers(2, size=800)})
    table["band"] = np.where(table.age > 25, "older", "young")
    found = ce.audit_model(
        lambda x: x.test * (x.age > 25), table, **QUICK | {"protected": "band", "reference": None}
    )
    truth = -table.test[table.age <= 25].mean()
    assert found.gaps.unexplained_lower["young"] < truth < found.gaps.unexplained_upper["young"]
    people = found.posterior.scm.sample(20_000)
    assert ((people.age > 25) == (people.band == "older")).mean() > 0.99

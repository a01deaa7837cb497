"""Programs that take their covariates as arguments, against plain Pyro."""

import inspect
from functools import cache

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from tests import idioms
from tests.idioms import IDIOMS, TABLE


@cache
def scm_of(name):
    program, inputs, values, cut = IDIOMS[name]
    plate = "individuals" if isinstance(program, idioms.Population) else None
    roles = {"protected": "female", "output": "y", "threshold": cut, "plate": plate}
    return ce.SCM(program, inputs=inputs, **roles).do(values)


def rate_in_plain_pyro(name, female, runs):
    """The share above the cut when everyone is put in one group."""
    program, inputs, values, cut = IDIOMS[name]
    values = {site: torch.tensor(values[site], dtype=torch.float32) for site in values}
    model, table, given = poutine.condition(program, values), TABLE.assign(female=female), {}
    for argument in inspect.signature(getattr(program, "forward", program)).parameters:
        indexes = argument == "school" or (name, argument) == ("mixture", "female")
        if argument in ("x", "X"):
            given[argument] = torch.tensor(table[["female", "years"]].to_numpy()).float()
        elif argument in ("female", "school") or (argument == "years" and name != "mediation"):
            given[argument] = torch.tensor(table[argument].to_numpy()).to(
                int if indexes else torch.float32
            )
        else:
            given[argument] = None
    if inputs is None:
        model = poutine.condition(model, {"female": torch.tensor(float(female))})
    if name == "backdoor":
        # It describes one person, so a plate runs it for everyone at once.
        model = pyro.plate("runs", runs)(model)
        runs = 1
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(female)
        drawn = [
            poutine.trace(model).get_trace(**given).nodes["y"]["value"].flatten()
            for _ in range(runs)
        ]
    return (torch.cat(drawn) > cut).double().mean().item(), len(torch.cat(drawn))


@pytest.mark.filterwarnings("ignore:The result depends on the order")
@pytest.mark.parametrize("name", IDIOMS)
def test_each_idiom_is_audited_as_it_is(name):
    scm, runs = scm_of(name), {"backdoor": 4000, "plate of individuals": 300}.get(name, 100)
    (men, count), (women, _) = (rate_in_plain_pyro(name, female, runs) for female in (0, 1))
    error = 3.5 * np.sqrt(0.5 / count)
    found = ce.effect(scm, outcome="decision", do={"female": 1}, baseline={"female": 0})
    assert [found.baseline_mean, found.value] == pytest.approx([men, women - men], abs=error)
    assert abs(women - men) > error

    share = {"backdoor": 0.45, "plate of individuals": 0.5}.get(name, TABLE.female.mean())
    table = np.array([[1 - men, men], [1 - women, women]]) * [[1 - share], [share]]
    audit = audit_bits(scm, critical=(), tol=0.01 if name != "backdoor" else None)
    assert np.sqrt(audit.visible) == pytest.approx(
        np.sqrt(ce.mutual_information(table)), abs=error + 0.01
    )
    assert audit.flip_rate > abs(found.value) - 0.01
    assert scm.fallback is None


def test_inputs_are_sites_with_the_tables_distribution():
    scm = scm_of("regression")
    people = scm.sample(3000)
    assert list(people) == ["female", "years", "y", "decision"]
    assert set(zip(people.female, people.years, strict=True)) <= set(
        zip(TABLE.female, TABLE.years, strict=True)
    )
    assert scm.do({"female": 1}).sample(3000).years.tolist() == people.years.tolist()
    found = ce.audit(scm, critical="years", tol=0.02)
    assert found.confounders == scm.confounders == ("years",)
    assert any(
        "'years' are associated with 'female'" in n and "direct path" in n for n in found.notes
    )


def test_a_counterfactual_for_someone_who_is_not_in_the_table():
    person = {"female": 1, "years": 31.4, "y": 5.0}
    twin = scm_of("regression").counterfactual(person, do={"female": 0})
    assert twin[["years", "y"]].to_numpy().ravel() == pytest.approx([31.4, 5 + 0.5 + 3.14])
    raised = scm_of("regression").counterfactual(person, do={"years": lambda years: 1.5 * years})
    assert raised.y.item() == pytest.approx(5 + 0.2 * 15.7)


def test_a_rule_on_an_input_follows_the_twins_group():
    def program(female, years):
        slope = pyro.sample("slope", dist.Normal(1.0, 1.0))
        with pyro.plate("data", len(years)):
            pyro.sample("y", dist.Normal(slope * years, 1.0))

    scm = ce.SCM(program, inputs=TABLE, protected="female", output="y", threshold=5)
    posterior = ce.Posterior.from_draws(scm, {"slope": np.linspace(0.9, 1.1, 8)})
    # As women, with no years, these men would have about 2 and 8.
    men = pd.DataFrame({"female": 0, "years": 4.0, "y": [6.0, 12.0]})
    assert posterior.flip_probability(men).flip_probability.tolist() == [0, 0]
    ruled = posterior.do({"years": lambda female: 4.0 * (1 - female)})
    assert ruled.flip_probability(men).flip_probability.tolist() == [1, 0]
    assert ce.affected(ruled, men, critical=(), reference=1).change.tolist() == [1, 0]
    with pytest.raises(ce.CausalExemptError, match="what the input 'years' was before its rule"):
        posterior.do({"years": lambda years, female: years - female}).flip_probability(men)


def test_words_as_inputs_and_an_observed_argument_that_is_used_again():
    def program(sex, hours, pay):
        with pyro.plate("data", len(sex)):
            pyro.sample("h", dist.Normal(40 - 5 * sex, 3.0), obs=hours)
            pyro.sample("p", dist.Normal(2 * hours, 1.0), obs=pay)

    scm = ce.SCM(program, inputs={"sex": ["M", "F", "F"]}, levels={"sex": ["M", "F"]})
    assert ce.effect(
        scm, outcome="p", do={"sex": "F"}, baseline={"sex": "M"}
    ).value == pytest.approx(-10)


@pytest.mark.parametrize("outcome_given", [True, False])
def test_an_input_that_happens_to_equal_the_outcome_is_still_an_input(outcome_given):
    def program(female, pay):
        with pyro.plate("data", len(female)):
            pyro.sample("y", dist.Normal(3 * female, 1.0), obs=pay)

    # An outcome that is left out has a stand-in of 0s and 1s, which one of these equals.
    for female in ([0, 1], [1, 0], [1, 1], [0, 0]):
        inputs = {"female": female, "pay": female} if outcome_given else {"female": female}
        scm = ce.SCM(program, inputs=inputs)
        twin = scm.counterfactual({"female": 0, "y": 0.5}, do={"female": 1})
        assert twin["y"].item() == pytest.approx(3.5)


def test_a_fit_reads_its_own_table_and_saves_it(tmp_path):
    scm = ce.SCM(
        idioms.hierarchical, inputs=TABLE.head(40), protected="female", output="y", threshold=1
    )
    # A free scale makes a funnel, which slows the sampler and is beside the point here.
    scm = scm.do({"tau": 1.0})
    table = pd.concat([TABLE] * 2, ignore_index=True).assign(female=np.arange(600) % 4 == 0)
    table["pay"] = table.school / 3 - table.female + np.random.default_rng(0).normal(size=600)
    posterior = ce.fit(scm, table)
    assert posterior.scm.sample(4000).female.mean() == pytest.approx(0.25, abs=0.02)
    asked = {"outcome": "y", "do": {"female": 1}, "baseline": {"female": 0}, "num_draws": 60}
    low, high = (found := ce.effect(posterior, **asked)).interval()
    assert low < -1 < high < -0.5
    assert posterior.check().verdict != "rejected"
    assert posterior.flip_probability(table.head(9)).flip_probability.between(0, 1).all()
    assert ce.audit(posterior, critical="school", num_draws=16, tol=0.03).non_exempt > 0.1
    posterior.save(tmp_path / "fit.nc")
    assert ce.effect(ce.load(tmp_path / "fit.nc", scm, data=table), **asked).value == found.value


def sorting(female, years):
    pyro.sample("y", dist.Normal(years.argsort().argsort() + female, 1.0))


@pytest.mark.parametrize(
    ("program", "inputs", "cause"),
    [
        (
            idioms.regression,
            {"female": [0, 1], "years": [1, 2, 3]},
            "'years' has 3 rows and 'female' has 2",
        ),
        (idioms.regression, TABLE[["female"]], r"argument 'years' has no value.*kwargs="),
        (idioms.regression, {"femal": [0, 1]}, "Did you mean 'female'"),
        (idioms.regression, {"female": [0, 1], "years": [1, None]}, "'years' is missing"),
        (idioms.regression, {"female": [0, 1], "years": 3}, "'years' has the shape"),
        (idioms.logistic_with_a_design_matrix, TABLE, "For a design matrix"),
        (sorting, TABLE, "'y' depends on the other people"),
    ],
)
def test_bad_inputs(program, inputs, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.SCM(program, inputs=inputs)


def test_a_table_without_an_input():
    scm = ce.SCM(idioms.regression, inputs=TABLE)
    with pytest.raises(ce.CausalExemptError, match="input 'years' is missing"):
        ce.fit(scm, TABLE.drop(columns="years"))
    with pytest.raises(ce.CausalExemptError, match="no value of the input 'years'"):
        scm_of("regression").counterfactual({"female": 1}, do={"female": 0})


def test_an_interaction_with_the_group_is_refused():
    table = TABLE[["female", "years"]].assign(both=TABLE.female * TABLE.years)

    def pay(X):
        with pyro.plate("people", len(X)):
            pyro.sample("y", dist.Normal(X[:, 1] - X[:, 2], 1.0))

    scm = ce.SCM(pay, inputs={"X": table}, protected="female", output="y")
    with pytest.raises(ce.CausalExemptError, match="'both' is made from 'female'"):
        ce.audit(scm, critical="years")

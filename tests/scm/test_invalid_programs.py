"""A catalogue of mistakes, each with the words that must name its cause."""

import random
import tracemalloc
import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import causalexempt as ce

COIN = dist.Bernoulli(0.5)


def output_of(mechanism):
    def program():
        gender, ability = pyro.sample("gender", COIN), pyro.sample("ability", COIN)
        pyro.deterministic("score", mechanism(gender, ability))

    return program


def audit(program, critical=(), method="exact", **options):
    scm = ce.SCM(program, **{"protected": "gender", "output": "score"} | options)
    return ce.audit(scm, critical=critical, method=method)


OWN_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("mechanism", "cause"),
    [
        (lambda z, u: z + torch.randn(()), "outside a sample site"),
        (lambda z, u: z + (torch.rand(()) < 1e-9), "outside a sample site"),
        (lambda z, u: z + random.random(), "outside a sample site"),
        (lambda z, u: pyro.param("w", torch.ones(())) * (torch.rand(()) < 0.1), "outside a sample"),
        (lambda z, u: z + OWN_GENERATOR.normal(), "outside a sample site"),
        (lambda z, u: torch.nn.functional.dropout(z + u), "dropout"),
        (lambda z, u: z / u * 0, "'score' is NaN"),
        (lambda z, u: pyro.sample("t", dist.Bernoulli(z - 0.5)), "'t' gets an impossible 'probs'"),
        (
            lambda z, u: pyro.sample(
                "t", dist.Categorical(torch.tensor([[1, 1], [2, -1.0]])[z.long()])
            ),
            "'t' gets an impossible 'probs'",
        ),
        (
            lambda z, u: pyro.sample("t", dist.Categorical(torch.tensor([1, torch.nan]))),
            "'t' gets an impossible 'probs'",
        ),
        (lambda z, u: pyro.factor("bonus", z) or z, "'bonus' is a pyro.factor"),
        (lambda z, u: pyro.sample("ability", COIN), "two sites named 'ability'"),
        (lambda z, u: pyro.sample("t", dist.VonMises(z, 1.0)), "'t' uses VonMises"),
        (lambda z, u: pyro.sample("t", dist.Normal(z, 1.0)) > 0, "'t' has a Normal"),
        (lambda z, u: {}["oops"], "raised KeyError: 'oops'"),
    ],
)
def test_bad_mechanisms(mechanism, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audit(output_of(mechanism))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protected": "gendr"}, "protected: .*Did you mean 'gender'"),
        ({"output": "Score"}, "output: .*Did you mean 'score'"),
        ({"critical": "abilty"}, "critical: .*Did you mean 'ability'"),
        ({"features": ["abilty"]}, "features: .*Did you mean 'ability'"),
        ({"parameters": "abilty"}, "parameters: .*Did you mean 'ability'"),
        ({"levels": {"gendr": ["F", "M"]}}, "levels: .*Did you mean 'gender'"),
        ({"levels": {"gender": ["F"]}}, "has 2 levels"),
        ({"coupling": "gumble"}, "Did you mean 'gumbel'"),
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"plate": "people"}, "no plate 'people'"),
        ({"protected": []}, "no protected site"),
        ({"output": None}, "no output"),
        ({"threshold": float("nan")}, "threshold takes"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audit(output_of(torch.add), **options)


def test_a_protected_site_that_shares_a_latent_with_a_feature():
    def program():
        region = pyro.sample("region", COIN)
        gender = pyro.sample("gender", dist.Bernoulli(0.499 + 0.002 * region))
        pyro.deterministic("score", pyro.deterministic("coding", region + gender))

    assert audit(program).confounders == ("region",)
    assert audit(program, protected=["gender", "region"]).total == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.item()])
def test_a_protected_site_that_descends_from_a_feature(convert):
    def program():
        coding = pyro.deterministic("coding", pyro.sample("ability", COIN))
        gender = pyro.sample("gender", dist.Bernoulli(0.49 + 0.02 * convert(coding)))
        pyro.deterministic("score", coding + gender)

    with warnings.catch_warnings(action="ignore"):
        assert audit(program).confounders == ("ability",)


def test_a_rare_level_that_confounds_a_slow_program_is_found():
    def program():
        origin = pyro.sample("origin", dist.Categorical(torch.tensor([0.5, 1e-6, 0.5])))
        pyro.deterministic("gender", origin > 0)
        pyro.deterministic("score", torch.tensor(int(origin) == 1))

    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(ce.CausalExemptError, match="'gender' is fixed by 'origin'"),
    ):
        audit(program)


def plated(mechanism):
    def program():
        with pyro.plate("people", 50):
            pyro.deterministic("score", mechanism(pyro.sample("gender", COIN)))

    return program


def test_the_plate_of_people_is_never_guessed():
    with pytest.raises(ce.CausalExemptError, match="pass plate='people'"):
        audit(plated(torch.abs))


@pytest.mark.parametrize(
    "mechanism", [lambda z: z - z.mean(), lambda z: z > z.mean(), lambda z: z + torch.arange(50)]
)
def test_people_must_not_depend_on_each_other(mechanism):
    with pytest.raises(ce.CausalExemptError, match="'score' depends on the other people"):
        audit(plated(mechanism), plate="people")


def test_a_huge_state_space_is_refused_before_it_is_allocated():
    def mechanism(z, u):
        return z + pyro.sample("many", COIN.expand([60]).to_event(1)).sum()

    scm = ce.SCM(output_of(mechanism), protected="gender", output="score")
    tracemalloc.start()
    with pytest.raises(ce.CausalExemptError, match=r"state space.*limit.*33,554,432"):
        ce.audit(scm, critical=(), method="exact")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("interventions", "cause"),
    [
        ({"gendr": 1}, "Did you mean 'gender'"),
        ({"gender": "X"}, "no level 'X'"),
        ({"ability": 0.5}, "cannot be 0.5"),
        ({"ability": "high"}, "takes numbers"),
        ({"score": [1, 2]}, "shape"),
        ({"score": float("nan")}, "missing"),
    ],
)
def test_bad_interventions(interventions, cause):
    levels = {"gender": ["F", "M"]}
    scm = ce.SCM(output_of(torch.add), protected="gender", output="score", levels=levels)
    with pytest.raises(ce.CausalExemptError, match=cause):
        scm.do(interventions)


def test_one_group_is_not_an_audit():
    scm = ce.SCM(output_of(torch.add), protected="gender", output="score").do({"gender": 1})
    with pytest.raises(ce.CausalExemptError, match="no groups to compare"):
        ce.audit(scm, critical=())


def test_counterfactuals_stop_at_the_time_limit():
    def program():
        pyro.sample("x", dist.Normal(pyro.sample("u", dist.Normal(0.0, 1.0)), 1.0))

    scm = ce.SCM(program)
    people = scm.sample(20_000)[["x"]]
    with pytest.raises(ce.CausalExemptError, match="Raise time_limit"):
        scm.counterfactual(people, do={"u": 0.0}, time_limit=1e-6)
    assert len(scm.counterfactual(people.head(1), do={"u": 0.0}, time_limit=600))

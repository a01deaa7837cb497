"""People's counterfactuals over a posterior, against closed forms averaged over its draws."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import causalexempt as ce
from causalexempt.scm.api import model_of
from tests import fitted_models as models

B = np.linspace(0.2, 1.4, 16)


def varying(name, **draws):
    make, truth, _ = models.CASES[name]
    fixed = {key: [value] * len(B) for key, value in truth.items()}
    return models.posterior_of(make(), **fixed | draws)


def mean(frame, column):
    return (frame[column] * frame["_weight"]).groupby(frame["_row"]).sum().to_numpy()


def test_a_determined_person_has_one_outcome_for_each_draw():
    person = {"z": 0, "x1": 0.2, "x2": -0.1}
    found = varying("additive", b=B).counterfactual(person, do={"z": 1}, hold="x1")
    assert np.sort(found["x2"]) == pytest.approx(B - 0.1)
    assert found["x1"].tolist() == [0.2] * 16
    assert found["_weight"].tolist() == [1 / 16] * 16
    assert found.attrs["standard_errors"]["x2"] == pytest.approx(B.std(ddof=1) / 4)


def test_discrete_outcomes_are_merged_over_the_draws():
    high = np.linspace(0.4, 0.9, 16)
    posterior = varying("discrete", referred=np.column_stack([np.full(16, 0.3), high]))
    people = pd.DataFrame({"z": [0, 0], "x1": [0, 1], "x2": [0, 1]})
    found = posterior.counterfactual(people, do={"z": 1})
    assert found["_row"].tolist() == [0, 0, 1]
    assert mean(found, "x2") == pytest.approx([((high - 0.3) / 0.7).mean(), 1])


def test_a_hidden_latent_is_mixed_over_the_draws():
    loadings, people = np.linspace(0.3, 1.5, 16), pd.DataFrame({"z": [0, 1], "x1": [1.5, -0.5]})
    posterior = varying("shared", l1=loadings)
    found = posterior.counterfactual(people, do={"z": 1}, num_samples=4000)
    truth = np.array([1.5, -1.5]) * (loadings / (loadings**2 + 0.64)).mean()
    assert mean(found, "k") == pytest.approx(truth, abs=0.02)
    assert found.groupby("_row")["_weight"].sum().tolist() == pytest.approx([1, 1])
    assert found.groupby("_row").size().max() <= 4000
    assert found.equals(posterior.counterfactual(people, do={"z": 1}, num_samples=4000))


def test_flip_probabilities_with_a_missing_cell():
    people = pd.DataFrame(
        {"z": [0, 1, 0, 0], "x1": [-0.5, 4.0, 0.3, -0.5], "x2": [-0.3, 1.0, np.nan, -0.3]},
        index=list("abcd"),
    )
    found = varying("additive", b=B).flip_probability(people)
    known = (-0.8 + 1 + B > 1).mean()
    gap = (norm.cdf(0.7 / 0.7) - norm.cdf((0.7 - 1 - B) / 0.7)).mean()
    assert list(found.index) == list("abcd")
    assert found["flip_probability"][["a", "b", "d"]].tolist() == [known, 0, known]
    assert found["flip_probability"]["c"] == pytest.approx(gap, abs=0.02)
    assert 0 < found["standard_error"]["c"] < 0.05
    assert found["z=1"].equals(found["flip_probability"])
    assert not found["z=0"].any()


def test_a_flip_needs_a_decision():
    program = model_of(models.additive()).source.function
    draws = {name: [value] * 4 for name, value in models.CASES["additive"][1].items()}
    for output, message in (("score", "threshold="), (None, "no output")):
        scm = ce.SCM(program, protected="z", output=output, parameters=list(draws))
        with pytest.raises(ce.CausalExemptError, match=message):
            models.posterior_of(scm, **draws).flip_probability({"z": 0})


@pytest.mark.parametrize(
    ("method", "options"),
    [("flip_probability", {}), ("infer_latents", {}), ("counterfactual", {"do": {"z": 1}})],
)
def test_a_time_limit_settles_for_a_few_draws(method, options):
    ask = partial(getattr(varying("additive", b=B), method), {"z": 0, "x2": -0.1}, **options)
    hurried = ask(time_limit=1e-9)
    assert hurried.attrs["parameter_draws"] == 8
    assert "time limit" in hurried.attrs["notes"][-1]
    unhurried = ask(time_limit=1e6)
    assert unhurried.attrs["parameter_draws"] == 16
    assert "time limit" not in " ".join(unhurried.attrs["notes"])
    for name in ("time_limit", "n_jobs"):
        with pytest.raises(ce.CausalExemptError, match=f"{name} takes"):
            ask(**{name: 0})

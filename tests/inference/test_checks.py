"""Model checks on true and false models. benchmarks/model_checks.py measures their error rates."""

import json
from dataclasses import replace
from functools import cache
from itertools import chain, combinations

import networkx as nx
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import causalexempt as ce
from causalexempt.inference.checks.comparisons import compare_shares, separator
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import read_observations
from causalexempt.inference.posterior import Posterior
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import model_of
from tests.inference import checked_models as models
from tests.inference.checked_models import TRUTH, additive, discrete

truth_for, scm_for = cache(models.truth_for), cache(models.scm_for)


def table_from(program, people, seed=0):
    return models.table_from(truth_for(program), people, seed)


def posterior_at(scm, table, counts=None, **parameters):
    """A posterior with a single draw."""
    model = model_of(scm)
    draws = {name: np.array(value, float)[None, None] for name, value in parameters.items()}
    seen = read_observations(model, table, counts)
    return Posterior(
        FitRecord(draws, {"lp": np.zeros((1, 1))}, seen, Diagnostics(), "nuts", 0), model
    )


def find(result, kind, *subject, group=None):
    (found,) = (
        each
        for each in result.findings
        if (each.kind, each.subject, each.group) == (kind, subject, group)
    )
    return found


@pytest.mark.parametrize("program", TRUTH)
def test_a_true_model_passes_and_one_without_its_edge_is_rejected(program):
    tables = [table_from(program, 3000, seed) for seed in range(3)]
    results = [posterior_at(truth_for(program), table).check() for table in tables]
    # One table in twenty may be rejected by chance.
    assert sum(each.passed and repr(each).startswith("Passed") for each in results) >= 2
    result = posterior_at(scm_for(program, False), tables[0], w=TRUTH[program]).check()
    assert result.rejected
    assert find(result, "independence", "z", "y").verdict == "rejected"
    assert "lack an edge" in " ".join(repr(result).split())


def test_a_few_people_cannot_pass_a_model():
    for people in (1, 40):
        result = posterior_at(truth_for(additive), table_from(additive, people)).check()
        assert (result.verdict, result.passed, result.rejected) == ("inconclusive", False, False)
        assert repr(result).startswith("Too little data")
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["people"] == people


def test_a_latent_that_differs_by_group_is_found_with_its_size():
    table = table_from(additive, 8000)
    table["t"] += 0.5 * (table["z"] == "B")
    result = posterior_at(truth_for(additive), table).check()
    # Half of a standard normal is below 0, and Phi(-0.5) of one that is shifted by 0.5.
    gap = stats.norm.cdf(-0.5) - 0.5
    assert find(result, "latent", "u_t", group="z=B").effect == pytest.approx(gap, abs=0.03)
    assert find(result, "latent", "u_x", group="z=B").verdict == "passed"


def test_a_wrong_shape_of_mechanism_is_not_blamed_on_the_graph():
    table = table_from(additive, 4000)
    table["t"] += table["x"] ** 2 - 1.7
    result = posterior_at(truth_for(additive), table).check()
    assert find(result, "dependence", "x", "t", group="z=A").verdict == "rejected"
    assert find(result, "independence", "z", "t").verdict != "rejected"


def test_counts_give_the_result_of_the_rows_that_they_stand_for():
    cells = table_from(discrete, 3000).value_counts().reset_index(name="n")
    rows = cells.loc[cells.index.repeat(cells["n"])]
    truth = truth_for(discrete)
    merged = posterior_at(truth, cells, "n").check(seed=3)
    assert merged.to_dict() == posterior_at(truth, rows).check(seed=3).to_dict()
    assert len(merged.to_frame()) == len(merged.findings)
    huge = posterior_at(truth, cells.assign(n=cells["n"] * 10**6), "n").check()
    assert "A random 50,000 of the 3,000,000,000" in huge.notes[0]


def test_cells_missing_at_random_lose_power_and_reject_nothing():
    table = table_from(additive, 4000)
    gaps = table.assign(y=table["y"].where(table["x"] < 0.3))
    whole, holed = (posterior_at(truth_for(additive), rows).check() for rows in (table, gaps))
    assert not holed.rejected
    assert "Missing cells of 'y'" in holed.notes[0]
    before, after = (find(each, "distribution", "y").detectable for each in (whole, holed))
    assert before / after == pytest.approx(gaps["y"].notna().mean())


def test_rounded_values_do_not_reject_a_continuous_model():
    table = table_from(additive, 20_000)
    table["y"] = (table["y"] * 4).round() / 4
    assert posterior_at(truth_for(additive), table).check().passed


def test_new_people_are_allowed_the_error_of_the_fit():
    few, many = table_from(additive, 50), table_from(additive, 5000, seed=1)
    # One standard error off, for a fit to 50 people.
    off = np.add(TRUTH[additive], [0, 0, 0, 0, 0.15, 0, 0, 0])
    assert posterior_at(scm_for(additive), few, w=off).check(many).verdict == "inconclusive"
    assert posterior_at(scm_for(additive), many, w=off).check().rejected


def test_a_model_cannot_pass_without_its_groups_or_hide_a_poor_fit():
    posterior = posterior_at(truth_for(discrete), table_from(discrete, 6000).drop(columns="z"))
    record = replace(posterior._record, diagnostics=Diagnostics(problems=("Stuck.",)))
    result = Posterior(record, posterior._model).check()
    assert result.verdict == "inconclusive"
    assert "did not converge" in result.notes[0]
    assert "no column for 'z'" in result.notes[1]


def test_columns_of_every_type():
    def program(edge):
        z = pyro.sample("z", dist.Categorical(torch.tensor([0.4, 0.3, 0.3])))
        sex = pyro.sample("sex", dist.Bernoulli(0.5))
        job = pyro.sample(
            "job", dist.Categorical(logits=torch.eye(3)[z] if edge else torch.zeros(3))
        )
        kids = pyro.sample("kids", dist.Poisson(1.0 + sex))
        pyro.sample("pair", dist.Normal(torch.stack([kids, job.double()]), 1.0).to_event(1))
        pyro.deterministic("spend", 0.1 * kids + 0.2 * sex)

    levels = {"job": ["a/b", "<c>", "é"]}
    right, wrong = (
        ce.SCM(program, protected=["z", "sex"], levels=levels, args=(edge,))
        for edge in (True, False)
    )
    table = right.sample(3000).astype({"spend": "float32"})
    assert not posterior_at(right, table).check().rejected
    result = posterior_at(wrong, table).check()
    found = find(result, "distribution", "job", group="z=1, sex=0")
    assert found.detail == "share with job = <c>"
    assert found.effect == pytest.approx(np.e / (np.e + 2) - 1 / 3, abs=0.07)
    assert find(result, "independence", "z", "job").verdict == "rejected"


def test_a_misfit_of_the_detectable_size_is_found_four_times_in_five():
    def coin():
        pyro.sample("z", dist.Bernoulli(0.5))

    scm, people = ce.SCM(coin, protected="z"), 900

    def check(heads, seed=0):
        return posterior_at(scm, {"z": [0, 1], "n": [people - heads, heads]}, "n").check(seed=seed)

    share = 0.5 + check(people // 2).findings[0].detectable
    # Tables at evenly spaced quantiles stand in for random ones.
    heads = stats.binom.ppf(np.arange(0.025, 1, 0.05), people, share)
    assert 14 <= sum(check(count, seed).rejected for seed, count in enumerate(heads)) <= 18


@pytest.mark.parametrize(("n", "m"), [(8, 5000), (60, 60), (400, 4000)])
@pytest.mark.parametrize("share", [0.01, 0.2, 0.5])
def test_shares_are_tested_as_fisher_would(n, m, share):
    other, hits = round(m * share), np.arange(n + 1)
    z = compare_shares([], hits / n, n, np.full(n + 1, other / m), m).z
    law = stats.hypergeom(n + m, hits + other, n)
    exact = np.minimum(law.sf(hits - 1), law.cdf(hits))
    tail = (exact > 1e-7) & (exact < 0.02)
    assert tail.any()
    ratio = stats.norm.sf(np.abs(z[tail])) / exact[tail]
    assert ratio.min() > 0.5
    assert ratio.max() < 3


def test_a_separator_is_found_whenever_a_search_of_every_subset_finds_one():
    rng = np.random.default_rng(0)
    for _ in range(25):
        graph = nx.DiGraph(np.triu(rng.random((7, 7)) < 0.4, 1))
        seen = set(rng.permutation(7)[:5].tolist())
        for a, b in combinations(sorted(seen), 2):
            subsets = chain.from_iterable(combinations(seen - {a, b}, size) for size in range(4))
            separating = [set(s) for s in subsets if nx.is_d_separator(graph, a, b, set(s))]
            found = separator(graph, a, b, seen)
            assert not separating if found is None else set(found) in separating

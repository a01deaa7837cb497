"""What fit_graph makes of a graph and a table, before anything is fitted."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import causalexempt as ce
from causalexempt.inference.graphs.mechanisms import build, model_from_recipe
from causalexempt.inference.graphs.planning import plan

N = 4000
RNG = np.random.default_rng(0)
Z = RNG.choice(["F", "M"], N)
WORDS = RNG.choice(["low", "mid", "high"], N)


def planned(x, **options):
    return plan([("z", "x")], pd.DataFrame({"z": Z, "x": x}), protected="z", **options)


@pytest.mark.parametrize(
    ("x", "kind", "levels"),
    [
        (RNG.normal(size=N), "continuous", []),
        (RNG.integers(18, 80, N), "continuous", []),
        (RNG.lognormal(size=N), "positive", []),
        (RNG.poisson(3, N), "count", []),
        (RNG.negative_binomial(2, 0.1, N), "count", []),
        (RNG.integers(0, 5, N), "ordered", [0, 1, 2, 3, 4]),
        (RNG.choice([1.5, 2.0, 7.0], N), "ordered", [1.5, 2.0, 7.0]),
        (np.maximum(RNG.integers(-40, 70, N), 20), "ordered", list(range(20, 70))),
        (RNG.choice([1.0, 2.0, np.nan], N), "binary", [1, 2]),
        (RNG.choice([True, False, None], N), "binary", [False, True]),
        (pd.array(RNG.choice([1, 2, 3, None], N), "Int64"), "ordered", [1, 2, 3]),
        (RNG.choice([" <=50K", " >50K"], N), "binary", [" <=50K", " >50K"]),
        (RNG.integers(1, 4, N).astype(str), "ordered", [1, 2, 3]),
        (np.array(["Low ", *WORDS[1:]]), "categorical", ["high", "low", "mid"]),
        (WORDS, "categorical", ["high", "low", "mid"]),
        (pd.Categorical(RNG.choice([7, 3, 5], N)), "categorical", [3, 5, 7]),
        (
            pd.Categorical(WORDS, ["low", "mid", "x", "high"], True),
            "ordered",
            ["low", "mid", "high"],
        ),
        (
            pd.cut(RNG.random(N), [0, 0.2, 0.5, 1]),
            "ordered",
            ["(0.0, 0.2]", "(0.2, 0.5]", "(0.5, 1.0]"],
        ),
    ],
)
def test_each_column_gets_the_kind_that_suits_it(x, kind, levels):
    found = planned(x)
    variable = found.recipe.variables["x"]
    assert (variable.kind, json.dumps(variable.levels)) == (kind, json.dumps(levels))
    assert any(note.startswith(f"'x' is {kind}") for note in found.notes)
    assert (np.isnan(found.observations.values["x"][:, 0]) == pd.isna(x)).all()


def test_the_user_overrides_kind_form_and_order():
    visits = RNG.integers(0, 5, N)
    assert planned(visits, mechanisms={"x": "count"}).recipe.variables["x"].kind == "count"
    assert planned(visits).recipe.mechanisms["x"].table
    assert not planned(visits, mechanisms="linear").recipe.mechanisms["x"].table
    found = planned(WORDS, mechanisms={"x": ["low", "mid", "high"]})
    assert found.recipe.variables["x"].kind == "ordered"
    assert (
        np.array(["low", "mid", "high"])[found.observations.values["x"][:, 0].astype(int)] == WORDS
    ).all()


def test_a_small_table_is_linear_unless_asked_otherwise():
    frame = pd.DataFrame({"z": Z, "x": RNG.normal(size=N), "y": RNG.normal(size=N)})
    edges = [("z", "y"), ("x", "y")]

    def note(rows, **options):
        return plan(edges, frame[:rows], protected="z", **options).notes[-1]

    assert note(100) == "'y' is continuous: a linear regression on 'z', 'x'."
    assert note(100, mechanisms="flexible") == note(N)
    assert "curves in 'x'; interactions of 'z' * 'x'; noise of a free shape" in note(N)


def test_counts_give_the_recipe_of_the_rows_that_they_stand_for():
    rows = pd.DataFrame({"z": Z, "x": RNG.integers(18, 80, N), "y": RNG.poisson(3, N)})
    merged = rows.value_counts().reset_index(name="n")
    merged.loc[len(merged)] = ["nobody", 500, 0, 0]
    edges = [("z", "x"), ("x", "y")]
    assert (
        plan(edges[::-1], merged, protected="z", counts="n").recipe
        == plan(edges, rows, protected="z").recipe
    )


def test_what_was_doubtful_is_noted():
    assert "'?' counted as a value" in " ".join(planned(RNG.choice(["a", "b", "?"], N)).notes)
    frame = pd.DataFrame({"z": Z, "w": np.where(Z == "F", "a", WORDS)})
    assert "Nobody is in 4 of the 8" in plan([("z", "w")], frame, protected=["z", "w"]).notes[-1]


@pytest.mark.parametrize(
    ("x", "kind", "masses"),
    [
        (np.maximum(RNG.normal(size=N), 1), "continuous", [1]),
        (np.minimum(RNG.lognormal(size=N), 5), "positive", [5]),
        (np.where(RNG.random(N) < 0.3, 40, RNG.normal(38, 9, N)), "continuous", [40]),
        (np.where(RNG.random(N) < 0.3, 0.5, RNG.beta(1, 4, N)), "share", [0.5]),
        ((RNG.random(N) < 0.2) * RNG.lognormal(size=N).clip(0, 2), "zero-inflated", [0, 2]),
        (RNG.exponential(9, N).round() + 18, "positive", []),
    ],
)
def test_a_spike_a_floor_or_a_top_code_gets_a_point_mass(x, kind, masses):
    found = planned(x)
    assert (found.recipe.variables["x"].kind, found.recipe.variables["x"].ends) == (kind, masses)
    assert ("point mass" in found.notes[-1]) == bool(masses)


def test_a_kind_that_is_named_gets_no_more_masses_and_no_shape_on_a_spike():
    recipe = planned(np.maximum(RNG.normal(size=N), 1), mechanisms={"x": "continuous"}).recipe
    assert not recipe.variables["x"].ends
    assert not recipe.mechanisms["x"].shaped


def spoiled(values, *strays):
    return [*strays, *values[len(strays) :]]


@pytest.mark.parametrize(
    ("x", "mechanism", "message"),
    [
        (spoiled(RNG.normal(size=N), "tbc"), None, "holds numbers, but has 'tbc' in 1 row"),
        (spoiled(RNG.integers(0, 2, N).astype(str), "?"), None, r"numbers, but has '\?'"),
        (np.arange(N), None, "looks like an identifier"),
        ([f"p{i}" for i in range(N)], None, "looks like an identifier"),
        ([f"p{i % 300}" for i in range(N)], None, "300 different values"),
        (np.ones(N), None, "is 1 for everyone"),
        (np.full(N, np.nan), None, "missing for everyone"),
        (spoiled(RNG.normal(size=N), np.inf), None, "infinite"),
        (pd.date_range("2020", periods=N), None, "looks like an identifier"),
        ([[i] for i in range(N)], None, "'list'"),
        (WORDS, "ordered", "no order of their own"),
        (WORDS, ["low", "high"], "has 'mid', which mechanisms= does not list"),
        (WORDS, "binary", "3 different values"),
        (WORDS, "continuous", "takes numbers"),
        (RNG.normal(size=N), "count", "whole numbers from 0"),
        (RNG.normal(size=N), "positive", "above 0"),
        (WORDS, "categorial", "Did you mean 'categorical'"),
        (WORDS, "binary count", "one kind and one form"),
        (WORDS, 3, "takes words such as"),
    ],
)
def test_a_bad_column_is_named_with_its_remedy(x, mechanism, message):
    with pytest.raises(ce.CausalExemptError, match=message) as caught:
        planned(x, mechanisms=None if mechanism is None else {"x": mechanism})
    assert "'x'" in str(caught.value)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ([("z", "x"), ("x", "w"), ("w", "x")], {}, "cycle: 'x' -> 'w' -> 'x'"),
        ([("z", "z")], {}, "cycle: 'z' -> 'z'"),
        (nx.Graph([("z", "x")]), {}, "undirected"),
        ("z -> x", {}, "list of"),
        (["zx"], {}, "each edge is a pair"),
        ([("z", 1.5)], {}, "node 1.5 is not a name"),
        ([], {}, "0 nodes"),
        ([("z", "xx")], {}, "no column 'xx'. Did you mean 'x'"),
        ([("x", "w")], {}, "protected: there is no node"),
        ([("z", "x")], {"output": "w"}, "output: there is no node"),
        ([("z", "x")], {"protected": "x"}, "Cut it into bands"),
        ([("z", "w")], {"output": "w", "threshold": 1}, "column of numbers"),
        ([("z", "n")], {"counts": "n"}, "take it out of the graph"),
        ([("z", "x")], {"mechanisms": {"w": "linear"}}, "mechanisms: there is no node"),
        ([("z", "sum"), ("x", "sum")], {}, "'sum' is an exact function of 'z', 'x'"),
        ([("z", "a"), ("a", "b")], {}, "parameters.*for 'b'"),
        ([("z", "x"), ("k", "x")], {"latent": "k"}, "'k' has fewer than two children"),
        ([("z", "k"), ("k", "x"), ("k", "w")], {"latent": "k"}, "'k' has causes"),
        ([("w", "z"), ("w", "x")], {"latent": "w"}, "'w' is a column"),
        ([("z", "x")], {"mechanisms": {"x": "share"}}, "numbers from 0 to 1"),
    ],
)
def test_a_bad_graph_is_refused(graph, options, message):
    frame = pd.DataFrame({"z": Z, "x": RNG.normal(size=N), "w": WORDS, "n": 1})
    frame["sum"] = 2 * frame["x"] + (Z == "F")
    frame[["a", "b"]] = pd.DataFrame(RNG.integers(0, 60, (N, 2))).astype("category")
    with pytest.raises(ce.CausalExemptError, match=message):
        build(plan(graph, frame, **{"protected": "z"} | options).recipe, {})


def test_a_recipe_in_json_builds_the_graph_whatever_the_names():
    names = ["people", "a/b c", "people ~ shares", "x[0]", "<é-1>", "decision"]
    columns = [Z, WORDS, RNG.lognormal(size=N), RNG.poisson(3, N), RNG.integers(1, 6, N), Z[::-1]]
    graph = nx.complete_graph(names).to_directed()
    graph.remove_edges_from([(a, b) for a, b in graph.edges if names.index(a) > names.index(b)])
    recipe = plan(graph, dict(zip(names, columns, strict=True)), protected="people").recipe
    model = model_from_recipe(json.loads(json.dumps(recipe.as_data(), sort_keys=True)), {})
    assert set(model.graph.edges) == set(graph.edges)
    assert model.structure.vectorised
    assert (model.couplings["a/b c"], model.couplings["<é-1>"]) == ("gumbel", "monotone")


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 5}, "Upgrade"), ({"columns": [{}]}, "damaged")]
)
def test_a_newer_or_damaged_recipe_is_refused(change, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        model_from_recipe(planned(WORDS).recipe.as_data() | change, {})

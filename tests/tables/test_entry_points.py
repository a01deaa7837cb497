"""One table of awkward columns is read alike by every call that takes a table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyro
import pyro.distributions as dist
import pytest
import torch

import causalexempt as ce
from causalexempt.inference.graphs.planning import plan
from causalexempt.inference.likelihood.observations import read_observations
from causalexempt.scm.api import model_of
from causalexempt.tables.aligned import group_codes
from causalexempt.tables.cells import read_cells
from causalexempt.training.inputs import Encoder

pytestmark = pytest.mark.filterwarnings("ignore::causalexempt.CausalExemptWarning")

COPIES, GAP = 12, -1
BANDS = pd.cut([5, 50, 5, 50, np.nan, 95], [0, 9, 60, 90, 99])
ARROW = pd.arrays.ArrowExtensionArray(pa.array([1.5, 2.5, 1.5, float("nan"), None, 4.0]))
# Six cells, the level of each, the levels, and the kind.
AWKWARD = {
    "spellings": (["a", "b", "b ", "B", "c", "a."], [0, 1, 1, 1, 2, 0], list("abc"), "labels"),
    "markers": (["a", "NA", "b", "", "n/a", "c"], [0, GAP, 1, GAP, GAP, 2], list("abc"), "labels"),
    "doubtful": (
        ["?", "None", "a", "a", None, "?"],
        [0, 1, 2, 2, GAP, 0],
        ["?", "None", "a"],
        "labels",
    ),
    "text numbers": (
        ["1", " 2", "2.0", "NA", "10", "1"],
        [0, 1, 1, GAP, 2, 0],
        [1, 2, 10],
        "numbers",
    ),
    "mixed objects": ([1, "1", 2.0, "3", None, 3], [0, 0, 1, 2, GAP, 2], [1, 2, 3], "numbers"),
    "nullable": (pd.array([1, 2, None, 3, 3, 1]), [0, 1, GAP, 2, 2, 0], [1, 2, 3], "numbers"),
    "Arrow NaN": (ARROW, [0, 1, 0, GAP, GAP, 2], [1.5, 2.5, 4], "numbers"),
    "truth": (
        ["TRUE", "false", True, None, False, "true"],
        [1, 0, 1, GAP, 0, 1],
        [False, True],
        "truth",
    ),
    "codes": (pd.Categorical([30, 10, 20, 10, 30, 20]), [2, 0, 1, 0, 2, 1], [10, 20, 30], "labels"),
    "bands": (BANDS, [0, 1, 0, 1, GAP, 2], ["(0, 9]", "(9, 60]", "(90, 99]"], "ordered"),
}


def table_of(cells):
    x = pd.concat([pd.Series(cells)] * COPIES, ignore_index=True)
    return pd.DataFrame({"z": np.arange(len(x)) // 6 % 2, "x": x, "y": np.arange(len(x)) // 12 % 2})


def scm_with(levels):
    def program():
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(len(levels))))
        pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.Categorical(shares))

    return ce.SCM(program, protected="z", parameters="shares", levels={"x": levels})


@pytest.mark.parametrize("name", AWKWARD)
def test_levels_gaps_and_kinds_agree(name):
    cells, codes, levels, kind = AWKWARD[name]
    table, codes = table_of(cells), np.array(codes * COPIES)
    sizes, present = np.bincount(codes[codes != GAP]).tolist(), codes != GAP

    found = ce.audit_data(table, protected="x", output="y", critical=(), missing="drop")
    assert (found.groups.index.tolist(), found.groups["size"].tolist()) == (levels, sizes)
    assert read_cells(table, {"x": "graph"}, missing="drop").kinds["x"].startswith(kind)

    question = {"group": {"z": 0}, "outcome": {"x": levels[0]}}
    analysis = ce.edges.analyze([("z", "x")], data=table[present], protected="z", **question)
    assert ce.edges.flow(analysis, "z", "x").columns.tolist() == levels

    planned = plan([("z", "x")], table, protected="z")
    expected = {"labels": "categorical", "truth": "binary"}.get(kind, "ordered")
    assert planned.recipe.variables["x"].kind == expected
    assert (np.nan_to_num(planned.observations.values["x"][:, 0], nan=GAP) == codes).all()

    scm = scm_with(levels)
    fitted = read_observations(model_of(scm), table).values["x"][:, 0]
    assert (np.nan_to_num(fitted, nan=GAP) == codes).all()
    twins = scm.do({"shares": [1 / len(levels)] * len(levels)}).counterfactual(
        table[["x"]][:6], do={"z": 1}
    )
    seen = twins.groupby("_row")["x"].agg(lambda own: len(set(own)))
    assert (seen.to_numpy() == np.where(present[:6], 1, len(levels))).all()

    kept = table.loc[present, ["x"]]
    assert (group_codes(kept) == pd.factorize(codes[present])[0]).all()
    encoder = Encoder(kept)
    assert bool(encoder.nominal) == (kind in ("labels", "ordered"))
    assert len(np.unique(encoder(kept), axis=0)) == len(levels)
    if not present.all():
        with pytest.raises(ce.CausalExemptError, match=f"in {(~present).sum()} rows"):
            group_codes(table[["x"]])


ENTRIES = {
    "audit_data": lambda table, **more: ce.audit_data(
        table, protected="z", output="y", critical="x", **more
    ),
    "fit_graph": lambda table, **more: ce.fit_graph([("z", "x")], table, protected="z", **more),
    "edges": lambda table, **more: ce.edges.analyze(
        [("z", "x"), ("z", "y")],
        data=table,
        protected="z",
        group={"z": 0},
        outcome={"y": 1},
        **more,
    ),
    "training": lambda table: ce.FairClassifier().fit(table[["x"]], table["y"]),
    "fit": lambda table, **more: ce.fit(scm_with([1, 2, 3]), table, **more),
}


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(("stray", "cause"), [("tbc", "'tbc'"), ("2,5", "'2,5'")])
def test_a_word_among_numbers_is_refused_by_each(entry, stray, cause):
    with pytest.raises(ce.CausalExemptError, match=f"'x'.*{cause}"):
        ENTRIES[entry](table_of(["1", "2", "3", "1", "2", stray]))


@pytest.mark.parametrize("entry", ["audit_data", "fit_graph", "edges", "fit"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seed": True}, "seed must be a whole number of 0 or more, not True"),
        ({"counts": "half"}, "counts: column 'half' is not a whole number in 72 rows"),
        ({"counts": "none"}, "counts: column 'none' is all 0"),
        ({"counts": "halve"}, "counts: there is no column 'halve'. Did you mean 'half'"),
    ],
)
def test_shared_arguments_are_checked_alike(entry, arguments, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ENTRIES[entry](table_of([1, 2, 3] * 2).assign(half=0.5, none=0), **arguments)


def test_a_header_in_another_case_and_numbered_columns():
    table = table_of([1, 2, 3] * 2).assign(y=lambda own: own["y"] | own["z"])
    expected = ENTRIES["audit_data"](table, n_jobs=-2).visible
    shouted = table.rename(columns=lambda name: f" {name.upper()}")
    assert ENTRIES["audit_data"](shouted).visible == expected > 0
    assert ce.audit_data(table.to_numpy(), protected=0, output=2, critical=1).visible == expected
    shares = [ENTRIES["fit"](own).draws["shares"] for own in (table, shouted, dict(table))]
    assert shares[0].equals(shares[1])
    assert shares[0].equals(shares[2])
    numbered = ce.fit_graph([(0, 1)], table.to_numpy(), protected=0, output=1)
    assert list(numbered.scm.sample(1)) == ["0", "1"]

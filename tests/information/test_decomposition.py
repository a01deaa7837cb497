import json
import subprocess
import sys

import numpy as np
import pytest

import causalexempt as ce
from causalexempt.information import dit_bridge
from causalexempt.information.dit_bridge import from_dit, to_dit
from causalexempt.information.shannon import entropy, is_dit, mutual_information
from tests import oracle

PARTS = ("unique_a", "unique_b", "redundant", "synergy")
AND = np.array([[[1, 1], [1, 0]], [[0, 0], [0, 1]]]) / 4
JOINT = np.random.default_rng(3).dirichlet(np.full(60, 0.3)).reshape(3, 4, 5)


def parts(result):
    return [getattr(result, name) for name in PARTS]


def test_and_gate():
    result = ce.pid(AND)
    assert parts(result) == pytest.approx([0, 0, 1.5 - 0.75 * np.log2(3), 0.5], abs=1e-13)
    assert result.unique_a == result.unique_b == 0
    assert json.loads(json.dumps(result.to_dict()))["converged"] is True
    assert list(result.to_frame().index) == [*PARTS, "total"]
    assert "synergy" in repr(result)


@pytest.mark.parametrize("seed", range(12))
def test_parts_are_non_negative_add_up_and_match_the_oracle(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6, size=3)
    p = rng.dirichlet(np.full(shape.prod(), 0.3)).reshape(shape)
    result = ce.pid(p)
    assert min(parts(result)) >= 0
    assert sum(parts(result)) == result.total
    assert result.total == pytest.approx(mutual_information(p.reshape(len(p), -1)), abs=1e-13)
    for name, tables in ("unique_a", (p.sum(2), p.sum(1))), ("unique_b", (p.sum(1), p.sum(2))):
        assert getattr(result, name) == pytest.approx(oracle.unique_information(*tables), abs=1e-6)
    for name in PARTS:
        low, high = result.interval(name)
        assert 0 <= low <= getattr(result, name) <= high


def test_a_dit_distribution_has_its_target_last():
    dist = to_dit(JOINT.transpose(1, 2, 0), ["a", "b", "t"])
    assert is_dit(dist)
    assert not is_dit(JOINT)
    assert parts(ce.pid(dist)) == pytest.approx(parts(ce.pid(JOINT)), abs=1e-9)
    assert entropy(dist) == pytest.approx(dist.entropy())


@pytest.mark.parametrize(
    "roles",
    [
        {"target": "t"},
        {"target": 0},
        {"sources": ["a", "b"]},
        {"target": ["t"], "sources": [1, -1]},
    ],
)
def test_roles_by_name_or_index(roles):
    result = ce.pid(to_dit(JOINT, ["t", "a", "b"]), **roles)
    assert parts(result) == pytest.approx(parts(ce.pid(JOINT)), abs=1e-9)


def test_two_bits_as_their_own_joint_target():
    result = ce.pid(np.full((2, 2), 0.25), target=[0, 1], sources=[0, 1])
    assert parts(result) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({}, "two sources, and has 3"),
        ({"sources": "a"}, "two sources, and has 1"),
        ({"sources": ["a", "b"]}, "one target, and has 2"),
        ({"target": "tt"}, "Did you mean 't'"),
        ({"target": 4}, "index from 0 to 3"),
    ],
)
def test_unclear_roles_are_refused(roles, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.pid(to_dit(JOINT.reshape(3, 2, 2, 5), ["t", "a", "b", "c"]), **roles)


def test_from_dit_groups_sums_out_and_reads_log_probabilities():
    dist = to_dit(JOINT, ["t", "a", "b"])
    assert from_dit(dist, [["b", "t"], []]) == pytest.approx(JOINT.sum(1).T.reshape(15, 1))
    assert from_dit(dist.copy(base=2)) == pytest.approx(JOINT)
    with pytest.raises(ce.CausalExemptError, match="conditional on 't'"):
        from_dit(dist.condition_on("t"))
    with pytest.raises(ce.CausalExemptError, match="3 axes"):
        to_dit(JOINT, ["t", "t", "b"])


def test_dit_gives_a_second_opinion_and_draws_no_random_numbers():
    before = np.random.get_bit_generator().state["state"]
    ours, theirs = ce.pid(JOINT), ce.pid(JOINT, solver="dit")
    after = np.random.get_bit_generator().state["state"]
    assert before["pos"] == after["pos"]
    assert (before["key"] == after["key"]).all()
    assert theirs.converged
    assert parts(theirs) == pytest.approx(parts(ours), abs=1e-6)
    assert theirs.unique_a != ours.unique_a
    assert "not certified" in theirs.notes[0]


def test_a_wrong_second_opinion_is_flagged(monkeypatch):
    cone = dit_bridge._imported("dit.algorithms.broja_cone")
    found = {"converged": True, "ui_source0": 0.25}
    monkeypatch.setattr(cone, "broja_cone_solve", lambda *_: (None, found))
    result = ce.unique_information(AND.sum(2), AND.sum(1), solver="dit")
    assert not result.converged
    assert "0.25 bits outside" in result.notes[0]
    found["converged"] = False
    with pytest.raises(ce.CausalExemptError, match="found no coupling"):
        ce.pid(AND, solver="dit")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    with pytest.raises(ce.CausalExemptError, match=r"ecos.*causalexempt\[dit\]"):
        ce.pid(AND, solver="dit")


def test_dit_is_imported_only_on_demand():
    script = f"""
import sys, causalexempt as ce
ce.pid({AND.tolist()})
assert not {{"dit", "scipy", "torch", "pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dit_leaves_numpy_as_it_was(tmp_path, monkeypatch):
    # dit may be imported already, so a stand-in does what its import does.
    (tmp_path / "like_dit.py").write_text("import numpy\nnumpy.seterr(all='ignore')\n")
    monkeypatch.syspath_prepend(tmp_path)
    with np.errstate(all="warn"):
        before = np.geterr()
        dit_bridge._imported("like_dit")
        ce.pid(AND, solver="dit")
        assert np.geterr() == before

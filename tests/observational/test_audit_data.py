"""The measures against closed forms and a slow oracle, and the refusals around them."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy

import causalexempt as ce

ROLES = {"protected": "z", "output": "y", "critical": "x"}
AND_BITS = 1.5 - 0.75 * np.log2(3)


def world(rule, n=100):
    """Every setting of three fair coins z, u and v, with ``rule`` giving x and y."""
    rows = [(z, u, *rule(z, u, v), n) for z, u, v in itertools.product([0, 1], repeat=3)]
    return pd.DataFrame(rows, columns=["z", "u", "x", "y", "n"])


def audit(frame, **options):
    return ce.audit_data(frame, **ROLES | {"counts": "n" if "n" in frame else None} | options)


def text(result):
    return " ".join(repr(result).split())


def slow_conditional(frame, z, y, given):
    """I(Z;Y|X) as the mean over strata of the divergence from independence."""
    total = 0.0
    for _, stratum in frame.groupby(given):
        joint = pd.crosstab([stratum[name] for name in z], stratum[y]).to_numpy()
        product = np.outer(joint.sum(1), joint.sum(0))
        total += len(stratum) / len(frame) * entropy(joint.ravel(), product.ravel(), base=2)
    return total


@pytest.mark.parametrize(
    ("rule", "visible", "unique", "conditional", "sentence"),
    [
        (lambda z, u, v: (z + u, z + u), 0.5, 0, 0, "This is an extrapolation: 50% of 1"),
        (lambda z, u, v: (u, u + z + v), AND_BITS, AND_BITS, 0.5, "100% of the disparity"),
        (lambda z, u, v: (z + u, u), 0, 0, 0.5, "corrects a critical feature"),
        (lambda z, u, v: (u, z ^ u), 0, 0, 1, "differences that may cancel"),
        (lambda z, u, v: (z + u, z), 1, 0.5, 0.5, "50% of the disparity"),
    ],
)
def test_closed_forms(rule, visible, unique, conditional, sentence):
    result = audit(world(rule))
    expected = {
        "visible": visible,
        "visible_non_exempt": unique,
        "visible_exempt": visible - unique,
        "synergy": conditional - unique,
        "conditional": conditional,
    }
    assert result.to_frame()["value"].to_dict() == pytest.approx(expected, abs=1e-7)
    for name, value in expected.items():
        low, high = result.interval(name)
        assert low - 1e-12 <= value <= high + 1e-12
    assert (result.conditional_extended, result.equalized_odds) == (None, None)
    for phrase in (sentence, "cannot reveal masked bias", "Theorem 3"):
        assert phrase in text(result)
    assert "fair" not in text(result).lower()


def test_conditional_measures_match_the_slow_oracle():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(3000, 5)), columns=["z", "w", "x", "e", "truth"])
    frame["y"] = (frame.z * frame.e + frame.x + frame.truth + rng.integers(2, size=3000)) // 3
    result = audit(frame, protected=["z", "w"], also_given="e", label="truth")
    for name, given in [
        ("visible", np.zeros(3000)),
        ("conditional", ["x"]),
        ("conditional_extended", ["x", "e"]),
        ("equalized_odds", ["truth"]),
    ]:
        expected = slow_conditional(frame, ["z", "w"], "y", given)
        assert getattr(result, name) == pytest.approx(expected, abs=1e-12)
    rates = pd.crosstab([frame.z, frame.w], frame.y, normalize="index").add_prefix("rate: ")
    rates.insert(0, "size", frame.groupby(["z", "w"]).size())
    pd.testing.assert_frame_equal(
        result.groups.drop(columns="tiny"), rates.rename_axis(columns=None)
    )


def test_with_nothing_critical_all_is_non_exempt():
    result = audit(world(lambda z, u, v: (z + u, z + u)), critical=())
    assert result.visible_non_exempt == pytest.approx(0.5, abs=1e-7)


def test_counts_stand_for_rows_and_empty_groups_vanish():
    counted = world(lambda z, u, v: (z + u, z * v)).assign(n=range(10, 90, 10))
    rows = counted.loc[counted.index.repeat(counted.n)].drop(columns="n")
    counted.loc[8] = [2, 0, 0, 0, 0]
    assert audit(counted).to_dict() == audit(rows).to_dict()


def test_a_threshold_means_strictly_above():
    result = audit(world(lambda z, u, v: (u, 0.1 + 0.2 + z * v / 10)), threshold=0.3)
    assert result.groups["rate: > 0.3"].to_dict() == {0: 0, 1: 0.5}
    assert result.visible == pytest.approx(AND_BITS)


def test_missing_values():
    frame = world(lambda z, u, v: (u, z)).assign(z=[0, 0, 0, 0, 1, 1, np.inf, None])
    with pytest.raises(ce.CausalExemptError, match="'z' is missing in 1 row"):
        audit(frame)
    dropped = audit(frame, missing="drop")
    assert (dropped.people, dropped.dropped) == (700, 100)
    assert "Dropped 100 of 800 people" in text(dropped)
    plain = json.loads(json.dumps(audit(frame, missing="level").to_dict(), allow_nan=False))
    sizes = {row["group"]["z"]: row["size"] for row in plain["groups"]}
    assert sizes == {0: 400, 1: 200, "inf": 100, None: 100}


@pytest.mark.parametrize("cells", [600, 10**9])
def test_noise_may_not_clear_a_guilty_model_unasked(cells):
    rng = np.random.default_rng(1)
    z = rng.integers(2, size=4000)
    y = rng.random(len(z)) < 0.4 + 0.2 * z
    frame = pd.DataFrame({"z": z, "y": y, "x": rng.integers(cells, size=len(z)) / cells})
    learned = audit(frame)
    assert learned.strata == "learned"
    assert learned.visible_non_exempt > 0.9 * learned.visible
    # Here the learners serve only the gaps, which are not read.
    insisted = audit(frame, strata="exact", learner="constant")
    assert insisted.visible_non_exempt < 0.1 * insisted.visible
    assert "explain a real disparity away" in text(insisted)
    banded = audit(frame, bins={"x": [0.25, 0.5, 0.75]})
    assert banded.visible_non_exempt > 0.95 * banded.visible


def test_a_small_table_says_that_the_exempt_part_may_be_chance():
    def rule(z, u, v):
        return z + u + v, u + z * v > 0

    assert "may be chance" in text(audit(world(rule, n=5)))
    assert "may be chance" not in text(audit(world(rule, n=5000)))


@pytest.mark.parametrize("scores", [np.linspace(0, 1, 10), np.arange(300, 850).repeat(10)])
def test_the_bits_of_a_score_are_those_of_its_deciles(scores):
    frame = pd.DataFrame({"z": np.arange(len(scores)) >= len(scores) // 2, "x": 0, "y": scores})
    found = audit(frame, favourable="high")
    assert found.visible == pytest.approx(1, abs=1e-9)
    assert found.gaps["gap"].item() == pytest.approx(frame.groupby("z").y.mean().diff().iloc[1])
    assert found.impact_ratios["rate"].tolist() == [0, 1]
    assert "deciles" in text(found)
    with pytest.raises(ce.CausalExemptError, match=r"'y' is a score.*threshold="):
        audit(frame, favourable=1)


def test_a_table_too_large_for_the_solver_is_refused():
    ids = np.arange(20_000)
    frame = pd.DataFrame({"z": ids % 500, "x": ids, "y": ids % 2})
    with pytest.raises(ce.CausalExemptError, match="500 groups x 2 decisions x 20,000 strata"):
        audit(frame, strata="exact", min_group=1)
    with pytest.raises(ce.CausalExemptError, match="5,000 groups, and the limit is 500"):
        audit(frame.assign(z=ids % 5000), strata="exact", min_group=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"protected": "zz"}, "protected: there is no column 'zz'. Did you mean 'z'"),
        ({"critical": "Z"}, "'Z' and 'z' are both the column 'z'"),
        ({"protected": []}, "at least one column"),
        ({"output": ["y", "u"]}, "output takes one column"),
        ({"critical": ["x", "z"]}, "'z' is given as both protected and critical"),
        ({"label": "n"}, "both label and counts"),
        ({"bins": {"z": 5}}, "no groups to compare"),
        ({"bins": {"u": 0}}, "no audited column 'u'"),
        ({"bins": [1, 2]}, "cuts by column"),
        ({"bins": {"x": [2, 1]}}, "must rise"),
        ({"threshold": float("nan")}, "finite numbers"),
        ({"threshold": 0, "bins": {"y": 0}}, "only one"),
        ({"strata": "exakt"}, "Did you mean 'exact'"),
        ({"missing": "ignore"}, "Choose from 'error', 'drop', 'level'"),
        ({"favourable": "hired"}, "no decision 'hired'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"decimal": ";"}, "decimal must be"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audit(world(lambda z, u, v: (u, z)), **options)

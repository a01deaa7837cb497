"""``interval`` reaches every estimate of every result."""

import numpy as np
import pandas as pd
import pytest
from causalexempt.models import canonical2
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import causalexempt as ce

ROLES = {"protected": "z", "critical": (), "reference": "a"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    z = rng.choice(list("abc"), 900)
    pay = rng.normal(50 - 2 * (z == "b"), 3)
    columns = {"z": z, "pay": pay, "hired": 1 * (pay > 50), "site": rng.choice(["N", "S"], 900)}
    return pd.DataFrame(columns).assign(w=rng.normal(z == "b"), old=rng.integers(2, size=900))


@pytest.fixture(scope="module")
def hiring(table):
    options = {"favourable": 1, "by": "site", "label": "old", "favourable_label": 1}
    return ce.audit_data(table, output="hired", **options, **ROLES)


def test_a_gap_has_welchs_interval_at_any_level(table):
    result = ce.audit_data(table, output="pay", **ROLES)
    first, second = (table.pay[table.z == name] for name in "ba")
    for level in (0.5, 0.99):
        welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval(level)
        assert result.interval("unexplained", level, "b") == pytest.approx(welch, abs=0.003)
        people = np.multiply(welch, len(first))
        assert result.interval("people", level, "b") == pytest.approx(people, abs=1)
        mean = stats.ttest_1samp(first, 0).confidence_interval(level)
        assert result.interval("observed", level, "b") == pytest.approx(mean)
        mean = stats.ttest_1samp(second, 0).confidence_interval(level)
        assert result.interval("expected", level, "b") == pytest.approx(mean, abs=0.003)


def test_a_rate_has_wilsons_interval_at_any_level(table, hiring):
    hired = table.hired[table.z == "c"]
    wilson = proportion_confint(hired.sum(), len(hired), 0.2, "wilson")
    assert hiring.interval("selection_rate", 0.8, "c") == pytest.approx(wilson)


def frames_of(table, hiring):
    scm = canonical2.scm
    people = table[["z", "w"]]
    trained = ce.audit_model(lambda x: x["w"] > 0, people, favourable=True, tol=0.5, **ROLES)
    change = ce.compare_decisions(table, outputs=["old", "hired"], favourable=1, **ROLES)
    yield from ((hiring, getattr(hiring, name)) for name in ("gaps", "slices", "error_rates"))
    yield from ((trained, frame) for frame in (trained.gaps, trained.proxies, trained.groups))
    yield change, change.gaps
    for result in (ce.audit(scm, critical="coding"), ce.proxies(scm, critical="coding")):
        yield result, getattr(result, "gaps", result.to_frame())
    loosened = ce.sensitivity(scm, critical="coding", stability=[1])
    yield loosened, loosened.to_frame().set_index(["assumption", "value"])


def test_each_column_with_ends_is_reached(table, hiring):
    for result, frame in frames_of(table, hiring):
        names = [name.removesuffix("_lower") for name in frame if name.endswith("_lower")]
        assert names
        for label, row in frame.iterrows():
            for name in names:
                ends = row[f"{name}_lower"], row[f"{name}_upper"]
                assert result.interval(name, group=label) == ends


def test_a_lone_group_need_not_be_named(table):
    result = ce.audit_data(table[table.z != "c"], output="pay", by="site", **ROLES)
    assert result.interval("unexplained") == result.interval("unexplained", group="b")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"name": "unexplained"}, "several rows, so it needs a group. Choose from 'b', 'c'"),
        ({"name": "unexplained", "group": "a"}, "no row 'a'"),
        ({"name": "visible", "group": "b"}, "Leave group out"),
        ({"name": "unexplaned"}, "Did you mean 'unexplained'"),
        ({"name": "conditional_extended"}, "is None in this result"),
        ({"name": "gap", "group": "b", "level": 95}, "level must lie between"),
    ],
)
def test_bad_input(hiring, asked, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        hiring.interval(**asked)

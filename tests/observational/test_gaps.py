"""Gaps against closed forms, statsmodels, published values and worlds whose truth is known."""

import json
import re

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC

import causalexempt as ce
from benchmarks import gap_designs as designs
from benchmarks.table_calibration import audit as audit_design
from causalexempt.contrasts.frames import findings
from causalexempt.contrasts.grouped import Roles
from causalexempt.contrasts.reading import read_grouped
from causalexempt.observational.adjustment import Adjustment
from causalexempt.observational.gaps import comparisons, within_slice
from causalexempt.observational.learners.crossfit import _ridge

MORTGAGE = ["pirat", "lvrat", "chist", "mhist", "phist"]


def audit(table, **options):
    return ce.audit_data(table, **{"protected": "z", "output": "y", "critical": "x"} | options)


def gaps_alone(table, critical=(), by=(), learner=None):
    """The rows of the gaps and of the slices, as an audit has them, without its bits and rates."""
    roles = Roles(protected=("z",), output=("y",), critical=critical, by=by)
    grouped = read_grouped(table, roles, learner=learner)
    outcome = grouped.outcome("y", None)
    compared = comparisons(Adjustment(grouped, critical, [outcome]), outcome.values)
    slices = list(findings.slice_rows(grouped, outcome, within_slice)) if by else []
    return findings.with_adjusted(findings.gap_rows(grouped, outcome, compared), slices)


@pytest.fixture(scope="module")
def pay():
    """y = 3 x - 2 z + 4 a + noise, where a = -z + noise. So a carries -4 of a gap of -6."""
    rng = np.random.default_rng(0)
    z = (rng.random(1200) < 0.4).astype(int)
    x, (a, b) = rng.binomial(3, 0.6 - 0.2 * z), rng.normal(size=(2, 1200))
    table = pd.DataFrame({"z": z, "x": x, "a": a - z, "b": b, "w": rng.uniform(1, 5, 1200)})
    table["person"], table["site"] = np.arange(1200) // 4, rng.choice(["N", "S"], 1200)
    return table.assign(y=3 * x - 2 * z + 4 * table.a + rng.normal(size=1200))


@pytest.mark.parametrize("weights", [None, "w"])
def test_exact_strata_give_the_finite_sum(pay, weights):
    w = pay["w"] if weights else pd.Series(1.0, pay.index)
    cells = [pay.x, pay.z]
    means = ((w * pay.y).groupby(cells).sum() / w.groupby(cells).sum()).unstack()
    mix = w.groupby(cells).sum().unstack().pipe(lambda sums: sums / sums.sum())
    row = audit(pay, weights=weights).gaps.loc[1]
    assert row.observed == pytest.approx(mix[1] @ means[1])
    assert row.expected == pytest.approx(mix[1] @ means[0])
    assert row.explained == pytest.approx((mix[1] - mix[0]) @ means[0])
    assert row.gap == pytest.approx(row.explained + row.unexplained)
    assert row.people == pytest.approx(row.unexplained * pay.z.sum())


@pytest.mark.parametrize(("weights", "cluster"), [(None, None), ("w", None), ("w", "person")])
def test_errors_are_those_of_the_sandwich(pay, weights, cluster):
    how = {"cov_type": "cluster", "cov_kwds": {"groups": pay.person}} if cluster else {}
    model = smf.wls("y ~ z", pay, weights=pay.w if weights else 1.0)
    fit = model.fit(**how or {"cov_type": "HC1"})
    row = audit(pay, critical=(), weights=weights, cluster=cluster).gaps.loc[1]
    assert row.unexplained == pytest.approx(fit.params["z"])
    assert row.standard_error == pytest.approx(fit.bse["z"], rel=0.003)
    assert [row.gap_lower, row.gap_upper] == pytest.approx(
        fit.conf_int().loc["z"].tolist(), rel=0.001
    )


def test_the_scale_of_weights_and_of_the_output_is_irrelevant(pay):
    options = {"critical": ["x", "b"], "weights": "w"}
    plain = audit(pay, **options)
    scaled = audit(pay.assign(w=pay.w * 1e6, y=pay.y * 1000 + 5e4), **options)
    columns, error = ["unexplained", "standard_error"], plain.gaps.standard_error.item()
    assert (scaled.gaps[columns] / 1000).to_numpy() == pytest.approx(
        plain.gaps[columns].to_numpy(), abs=error / 20
    )
    assert scaled.interval("visible") == pytest.approx(plain.interval("visible"), rel=0.02)


def test_copies_of_a_person_add_nothing(pay):
    once = pay.head(300).assign(person=np.arange(300))
    plain = audit(once, favourable="high")
    copied = audit(pd.concat([once] * 5), cluster="person", favourable="high")
    assert copied.gaps.standard_error.item() == pytest.approx(
        plain.gaps.standard_error.item(), rel=0.03
    )
    assert copied.interval("visible") == pytest.approx(plain.interval("visible"), rel=0.15)
    assert copied.groups.impact_ratio_lower.tolist() == pytest.approx(
        plain.groups.impact_ratio_lower
    )


def test_a_rule_that_is_linear_in_the_features_has_no_gap(pay):
    found = audit(pay.assign(y=1e4 + 3 * pay.a - pay.b), critical=["a", "b"])
    assert found.gaps.p_value.item() > 0.05
    assert abs(found.gaps.unexplained.item()) < 1e-3


@pytest.mark.parametrize("design", designs.DESIGNS)
def test_known_gaps_are_within_three_errors(design):
    # With poor overlap a handful of the reference carry the weight, and 0.8 is found once in three.
    direct = 2.0 if design is designs.poor_overlap else 0.8
    table, options = design(np.random.default_rng(0), 1500, direct)
    mass = table.get("w", pd.Series(1.0, table.index))
    truth = ((table.effect * mass).groupby(table.z).sum() / mass.groupby(table.z).sum())[1:]
    found = audit_design(table, 0, **options)
    assert ((found.gaps.unexplained - truth).abs() < 3 * found.gaps.standard_error).all()
    assert found.verdict.startswith("Unexplained gap found")
    assert ("extrapolation" in found.verdict) <= (design is designs.poor_overlap)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["gaps"][0]["group"] == {"z": 1}


@pytest.mark.parametrize("idle", [0, 10])
def test_a_rate_times_sales_is_no_gap(idle):
    """With 8 people to a rate, a sum of effects is off by over one standard error."""
    errors = []
    for seed in range(12):
        table, _ = designs.commission(np.random.default_rng(seed), 500, 0.0)
        table.loc[: idle - 1, ["x0", "y"]] = 0.0
        (gap,), _ = gaps_alone(table, critical=("x0", "x_region"), learner="splines")
        errors.append(gap.test.value / gap.test.error)
    assert abs(np.mean(errors)) < 2.5 / np.sqrt(12)


def test_a_sharp_rule_is_no_gap_where_the_groups_mix_jumps_with_it():
    """A tree that is told the group learns the rule apart for each, and accuses in both."""
    for seed in (3, 13):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.uniform(size=(5000, 3)), columns=["a", "b", "c"])
        table["y"] = table.eval("(a > 0.4) & (0.3 < b < 0.7) | (c > 0.8) & (a < 0.4)")
        table["z"] = 1 * (rng.random(5000) < 0.2 + 0.6 * table.y)
        (gap,), _ = gaps_alone(table, critical=("a", "b", "c"), learner=["tree", "rule"])
        assert not gap.found


@pytest.mark.parametrize("decision", [0, 1])
def test_one_person_of_the_reference_who_is_far_out_hides_no_gap(decision):
    rng = np.random.default_rng(0)
    z = 1 * (rng.random(1500) < 0.45)
    x = rng.normal(-z)
    table = pd.DataFrame({"z": z, "x": x, "y": 1 * (x - z + rng.logistic(size=1500) > 0)})
    table.loc[0] = [0, -7.0, decision]
    (gap,), _ = gaps_alone(table, ("x",), learner="linear")
    assert gap.found
    assert np.ptp(gap.test.interval()) < 0.2


def test_two_hundred_groups():
    rng = np.random.default_rng(0)
    z = np.r_[np.arange(200).repeat(10), np.zeros(400, int)]
    x = rng.normal(size=len(z)) + np.sin(z) / 2
    table = {"z": z, "x": x, "y": x + rng.normal(0, 0.5, len(z)) - 3.0 * (z == 150)}
    gaps, _ = gaps_alone(table, critical=("x",), learner="linear")
    assert [gap.levels for gap in gaps if gap.found] == [(150,)]
    assert gaps[149].test.value == pytest.approx(-3, abs=0.5)


def test_a_table_too_large_to_learn_from_is_subsampled_and_says_so(pay, monkeypatch):
    monkeypatch.setattr("causalexempt.observational.adjustment._MOST_ROWS", 400)
    found = audit(pay, critical=["x", "a"], learner="linear", favourable="high")
    gap = found.gaps.loc[1]
    assert gap.unexplained_lower < -2 < gap.unexplained_upper
    assert gap["size"] == pay.z.sum()
    # The noise has a variance of 1, and there are 200 people on each side.
    assert gap.standard_error > np.sqrt(2 / 200)
    assert "400 of the 1,200 distinct rows" in " ".join(found.notes)
    above = (pay.y > pay.y.median()).groupby(pay.z).mean()
    assert found.impact_ratios.rate.tolist() == pytest.approx(above.tolist())


def test_the_verdict_says_whose_gap_it_is_where_strata_leave_people_unmatched():
    table = {"z": list("FMFMF"), "x": [0, 0, 0, 0, 1], "y": [0, 0, 1, 1, 1]}
    table["n"] = [50, 40, 25, 160, 25]
    found = audit(table, counts="n")
    assert found.gaps.unexplained.item() == pytest.approx(25 / 75 - 160 / 200)
    assert "who have counterparts in the reference: 75.0% of F." in found.verdict


def test_probabilities_with_a_slope_that_varies():
    # In each stratum, q is 0.1 or 0.7, and the group loses 0.1 in the first and 0.4 in the second.
    rows = [
        (x, q, 1 - q, y, round(size * (rate if y else 1 - rate)))
        for x, base, loss, sizes in [(0, 0.5, 0.1, (3e4, 1e4)), (1, 0.8, 0.4, (1e4, 3e4))]
        for q, size in zip((0.1, 0.7), sizes, strict=True)
        for rate in [base - q * loss]
        for y in (0, 1)
    ]
    table = pd.DataFrame(rows, columns=["x", "b", "w", "y", "n"])
    found = audit(table, counts="n", group_probabilities={"Black": "b", "White": "w"}, favourable=1)
    row = found.gaps.loc["Black"]
    # The group is 10,000 and 22,000 of the strata, and the reference 30,000 and 18,000.
    assert row["size"] == pytest.approx(32_000)
    assert row.unexplained == pytest.approx(-(0.1 * 10 + 0.4 * 22) / 32, abs=1e-3)
    assert row.gap == pytest.approx(0.4 - (0.5 * 30 + 0.8 * 18) / 48, abs=1e-3)
    means = [np.average(table.y, weights=table.n * table[name]) for name in "bw"]
    assert row.weighted_gap == pytest.approx(means[0] - means[1])
    assert (found.visible, found.p_value) == (None, None)
    assert found.groups.loc["Black", "impact_ratio"] == pytest.approx(0.4 / 0.6125, abs=1e-3)
    assert "probabilities" in found.to_html()
    fixed = table.assign(b=0.2 + 0.5 * table.x, w=0.8 - 0.5 * table.x)
    found = audit(fixed, counts="n", group_probabilities={"Black": "b", "White": "w"})
    assert "probabilities vary too little" in found.verdict
    assert "cannot be measured" in found.to_html()


def test_slices_are_audits_of_their_own_people(pay):
    table = pd.concat([pay, pay[pay.z == 0].head(9).assign(site="W")])
    found = audit(table, by="site")
    alone = audit(table[table.site == "S"]).gaps.drop(columns="p_adjusted")
    assert found.slices.loc[("S", 1), alone.columns].tolist() == pytest.approx(
        alone.loc[1].tolist(), nan_ok=True
    )
    assert found.slices.loc[("W", 1), "size"] == 0
    assert any("absent" in note and "'W'" in note for note in found.notes)
    assert "adjusted for 3 comparisons" in found.verdict


@pytest.mark.parametrize("noise", [0, 5])
def test_proxies_add_up_and_find_the_planted_one(pay, noise):
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(len(pay), noise))).add_prefix("e")
    table = pay.join(more).assign(b=pay.b.mask(pay.index < 50))
    found = audit(table, features=["a", "b", *more], learner="linear")
    shares = found.proxies.loc[1]
    assert found.people == len(pay)
    assert shares.accounts_for.sum() == pytest.approx(found.gaps.unexplained.item())
    for name, truth in {"a": -4, "b": 0, "(direct)": -2}.items():
        low, high = shares.loc[name, ["accounts_for_lower", "accounts_for_upper"]]
        assert abs(shares.accounts_for[name] - truth) < 0.75 * (high - low) < 1
    assert re.search(r"a \(-[\d.]+\) accounts for most", " ".join(repr(found).split()))


@pytest.mark.parametrize(
    "learner",
    [
        LinearRegression(),
        KNeighborsRegressor(40),
        [LinearRegression(), LogisticRegression()],
        ["linear", RandomForestClassifier(10, min_samples_leaf=30)],
    ],
)
def test_the_users_own_learner(pay, learner):
    options = {"critical": ["x", "a"], "learner": learner, "weights": "w"}
    found = audit(pay, **options)
    assert abs(found.gaps.unexplained.item() + 2) < 3 * found.gaps.standard_error.item() < 0.5
    assert found.to_dict() == audit(pay, **options).to_dict()


def test_a_change_between_two_outputs_is_paired(pay):
    noise = np.random.default_rng(1).normal(size=len(pay))
    table = pay.assign(new=pay.y + pay.z + noise / 10)
    found = ce.compare_decisions(table, protected="z", outputs=["y", "new"], critical=())
    difference = table.new - table.y
    welch = stats.ttest_ind(difference[pay.z == 1], difference[pay.z == 0], equal_var=False)
    row = found.gaps.loc[1]
    assert [row.change_lower, row.change_upper] == pytest.approx(
        welch.confidence_interval(), abs=1e-4
    )
    assert row["second"] - row["first"] == pytest.approx(row.change)
    assert found.verdict.startswith("Change found")
    assert "<img" in found.to_html()
    same = ce.compare_decisions(
        pay.assign(new=pay.y), protected="z", outputs=["y", "new"], critical="b"
    )
    assert (same.gaps.change.item(), same.verdict[:9]) == (0, "No change")
    with pytest.raises(ce.CausalExemptError, match="not on one scale"):
        ce.compare_decisions(pay, protected="z", outputs=["y", "site"], critical=())


def test_the_reference_is_the_largest_known_group_or_the_named_one():
    table = pd.DataFrame({"z": [*"aabbcc", None, None], "y": [0, 1] * 4, "x": 0, "v": 1})
    table["n"] = [5, 5, 10, 20, 20, 10, 50, 50]
    options = {"counts": "n", "missing": "level"}
    assert audit(table, **options).reference == "b"
    assert audit(table, reference="C", **options).gaps.loc["b", "gap"] == pytest.approx(1 / 3)
    for reference in (("a", 1), "a, 1", "a,1.0"):
        found = audit(table, protected=["z", "v"], reference=reference, **options)
        assert (found.reference, found.gaps.index.nlevels) == (("a", 1), 2)


def test_a_group_of_one_has_no_limits():
    table = pd.DataFrame(
        {"z": [*"MMFF", "X"], "y": [0, 1, 0, 1, 1], "x": 0, "n": [90, 10, 45, 5, 1]}
    )
    found = audit(table, counts="n", min_group=1)
    assert found.gaps.loc["X", ["unexplained_lower", "unexplained_upper", "p_value"]].tolist() == [
        -1,
        1,
        1,
    ]
    assert "Too few people with z = X" in found.verdict


def test_counts_that_look_like_weights(pay):
    table = pay.assign(y=pay.y > 0, size=(pay.w * 100).round())
    with pytest.raises(ce.CausalExemptError, match="'size' looks like survey weights"):
        audit(table, counts="size")


def test_people_of_no_weight_are_reported(pay):
    found = audit(pay.assign(w=pay.w.mask(pay.index < 7, 0)), weights="w")
    assert found.people == len(pay) - 7
    assert any("weight of 0: 7" in note for note in found.notes)


SHARES = {"group_probabilities": {"F": "a", "M": "b"}}


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({}, {"reference": 2}, "no group '2'. Choose from '0', '1'"),
        ({}, {"weights": "a"}, "'a' is negative for"),
        ({"w": np.nan}, {"weights": "w", "missing": "drop"}, "'w' is missing for 1,200"),
        ({"w": 0}, {"weights": "w"}, "'w' is all 0"),
        ({}, {"weights": "site"}, "'site' must hold numbers"),
        ({"site": "N"}, {"cluster": "site"}, "single cluster of 'site'"),
        ({"a": 1.2, "b": 0}, SHARES, "'a' is above 1"),
        ({"a": 0.5, "b": 0.4}, SHARES, "do not add to 1 for 1,200"),
        ({}, {"group_probabilities": {"F": "a"}}, "two groups or more"),
        ({}, SHARES | {"label": "site"}, "need each person's group"),
        ({}, {"time_limit": 0}, "time_limit takes seconds above 0"),
        ({}, {"by": "b"}, "1,200 slices"),
        ({}, {"by": "z"}, "both protected and by"),
        ({}, {"features": "x"}, "both critical and features"),
        ({}, {"learner": "forest"}, "no learner 'forest'"),
        ({}, {"learner": LinearSVC()}, "classifier with predict_proba"),
        ({}, {"learner": LogisticRegression(), "critical": "a"}, "cannot predict a number"),
        ({}, {"learner": KNeighborsRegressor(-1), "critical": "a"}, "could not be fitted"),
        ({"y": [np.nan, *range(1199)]}, {"missing": "level"}, "has no mean"),
    ],
)
def test_bad_input(pay, columns, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        audit(pay.assign(**columns), **options)


def test_an_open_double_standard_is_found(public):
    loans = pd.read_csv(public / "HMDA.csv")
    loans["y"] = loans.pirat <= np.where(loans.afam == "yes", 0.38, 0.40)
    denied = ((loans.afam == "yes") & ~loans.y & (loans.pirat <= 0.40)).sum()
    found = audit(loans, protected="afam", critical=MORTGAGE)
    assert found.gaps.people.item() == pytest.approx(-denied, abs=5)
    assert found.verdict.startswith("Unexplained gap found (p < 0.001)")


def test_no_seed_decides(public):
    roles = {"protected": "gender", "output": "wage", "critical": ["education", "experience"]}
    found = [ce.audit_data(public / "CPS1985.csv", seed=seed, **roles) for seed in range(4)]
    gaps = pd.concat(result.gaps for result in found)
    assert len({result.p_value <= 0.05 for result in found}) == 1
    assert 0 < np.ptp(gaps.unexplained) < gaps.standard_error.min() / 3


@pytest.mark.parametrize(
    "columns",
    [
        {"z": list("MFMM"), "x": [1, 1, 2, 3], "y": [5e4, 6.2e4, 6e4, 7.1e4]},
        {"z": list("FMF"), "x": [0.589, 1.755, 0.626], "y": [1, 0, 0]},
        {"z": list("FFMMMM"), "x": [0] * 6, "y": [0, 0, 1, 1, 1, 1]},
    ],
)
def test_a_handful_of_people_prove_nothing(columns):
    assert not audit(columns, min_group=1).gaps.p_value.item() <= 0.05


def test_small_slices_and_small_groups_keep_the_level():
    rng, sliced, skewed = np.random.default_rng(0), 0, 0
    for _ in range(20):
        table = pd.DataFrame(rng.integers([2, 3, 40], size=(400, 3)), columns=["z", "x", "site"])
        table["y"] = 5e4 + 5e3 * table.x + rng.normal(0, 4e3, 400)
        _, slices = gaps_alone(table, critical=("x",), by=("site",), learner="constant")
        sliced += any(gap.found for gap in slices)
    for _ in range(150):
        bonus = rng.uniform(500, 5000, 400) * (rng.random(400) < 0.15)
        (gap,), _ = gaps_alone({"z": np.arange(400) < 15, "y": bonus})
        skewed += gap.found
    assert sliced <= stats.binom.ppf(0.99, 20, 0.025)
    assert skewed <= stats.binom.ppf(0.99, 150, 0.05)


def test_two_people_who_change_are_no_finding():
    table = pd.DataFrame({"z": np.arange(400) < 2, "old": np.arange(400) % 3 < 2})
    roles = {"protected": "z", "outputs": ["old", "new"], "critical": (), "min_group": 1}
    table["new"] = table.old & ~table.z
    assert ce.compare_decisions(table, **roles).verdict.startswith("No change")
    with pytest.raises(TypeError, match="argument 'by'"):
        ce.compare_decisions(table, by="z", **roles)


def test_labels_with_no_mean_are_refused_where_only_gaps_are_given(pay):
    table = pay.assign(y=pay.x.map("grade {}".format), a=0.2 + pay.z / 2, b=0.8 - pay.z / 2)
    with pytest.raises(ce.CausalExemptError, match=r"only gaps\. 'y' has 4 decisions and no mean"):
        audit(table, **SHARES)
    with pytest.raises(ce.CausalExemptError, match="'y' has 4 decisions and no mean"):
        ce.compare_decisions(table, protected="z", outputs=["w", "y"], critical=())


def test_the_quick_ridge_is_that_of_scikit_learn(pay):
    terms, target = pay[["x", "a", "a"]].to_numpy(), pay[["y", "b"]].to_numpy()
    expected = Ridge().fit(terms, target, pay.w).predict(terms + 1)
    assert _ridge(terms, target, pay.w.to_numpy())(terms + 1) == pytest.approx(expected)
    high = (pay.y > pay.y.median()).to_numpy()
    logit = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(terms, high, pay.w)
    quick = _ridge(terms, np.c_[~high, high], pay.w.to_numpy())
    assert quick(terms + 1) == pytest.approx(logit.predict_proba(terms + 1), abs=1e-6)


def test_with_no_time_one_split_still_gives_the_gap(pay):
    options = {"critical": ["x", "a"], "features": "b", "learner": "linear"}
    with pytest.warns(ce.CausalExemptWarning, match="The time limit was reached"):
        hurried = audit(pay, time_limit=1e-9, **options)
    assert abs(hurried.gaps.unexplained.item() + 2) < 3 * hurried.gaps.standard_error.item() < 0.5
    assert (hurried.cross_fits, hurried.proxies.empty) == ((1, 5), True)
    assert "unfinished proxies were left out" in " ".join(repr(hurried).split())
    unhurried = audit(pay, time_limit=600, **options)
    assert (unhurried.cross_fits, len(unhurried.proxies)) == ((6, 5), 2)
    assert unhurried.to_dict() == audit(pay, **options).to_dict()


def test_with_no_time_one_split_still_gives_the_change(pay):
    table = pay.assign(new=pay.y + pay.z + pay.b)
    options = {"protected": "z", "outputs": ["y", "new"], "critical": "a", "learner": "linear"}
    with pytest.warns(ce.CausalExemptWarning, match="The time limit was reached"):
        hurried = ce.compare_decisions(table, time_limit=1e-9, **options).gaps.loc[1]
    assert hurried.change_lower < 1 < hurried.change_upper
    assert hurried.change != ce.compare_decisions(table, **options).gaps.change.item()


def test_workers_share_slices_and_proxies_and_change_nothing(pay, capsys):
    table = pay.assign(a=pay.a > 0, b=pay.b > 0)
    options = {"by": "site", "features": ["a", "b"]}
    with joblib.parallel_config(verbose=1):
        shared = audit(table, n_jobs=2, **options)
    assert capsys.readouterr().err.count("2 concurrent workers") == 2
    assert shared.to_dict() == audit(table, **options).to_dict()


def test_a_number_that_pay_rises_with_is_no_code():
    """Taken for a code, years would leave these 38 people about 15 degrees of freedom."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"z": np.arange(38) % 2, "x": rng.integers(30, size=38)})
        table["y"] = 2 * table.x - table.z + rng.normal(size=38)
        (gap,), _ = gaps_alone(table, ("x",), learner="linear")
        fit = smf.ols("y ~ z + x", table).fit()
        assert gap.test.value == pytest.approx(fit.params["z"], abs=fit.bse["z"])


def test_columns_that_are_not_held_equal_move_no_gap(pay):
    """Shuffled or merged rows would fall into other folds."""
    table = pay.head(400).assign(y=pay.y > 2, b=pay.b.round(1), good=pay.a > 0)
    options = {"critical": "b", "learner": "linear", "cluster": "person"}
    plain = audit(table, **options)
    more = audit(table, features="x", by="site", label="good", also_given="a", **options)
    pd.testing.assert_frame_equal(
        more.gaps.drop(columns="p_adjusted"), plain.gaps.drop(columns="p_adjusted")
    )
    assert more.interval("visible_non_exempt") == plain.interval("visible_non_exempt")
    assert more.proxies.accounts_for.sum() == pytest.approx(plain.gaps.unexplained.item())


@pytest.mark.parametrize("salary", [3, -3])
def test_a_salary_beneath_a_commission_moves_no_gap(salary):
    table, _ = designs.commission(np.random.default_rng(0), 500, 0.0)
    critical = tuple(table.filter(regex="^x"))
    ((alone,), _), ((salaried,), _) = (
        gaps_alone(table.assign(y=table.y + base), critical, learner="linear")
        for base in (0, salary)
    )
    assert salaried.test.value == pytest.approx(alone.test.value, abs=alone.test.error / 100)
    assert not salaried.found


def test_a_salary_by_grade_beneath_a_commission_moves_no_gap():
    rng = np.random.default_rng(0)
    table, _ = designs.commission(rng, 3000, 0.0)
    table["z"] = 1 - table.z if table.z.mean() > 0.5 else table.z
    table["x_grade"] = rng.binomial(4, 0.6 - 0.2 * table.z)
    critical = tuple(table.filter(regex="^x"))
    alone, salaried = (
        gaps_alone(table.assign(y=pay), critical, learner="constant")[0][0].test
        for pay in (table.y, table.y + 2 + table.x_grade / 2 - table.z / 10)
    )
    assert salaried.value == pytest.approx(-1 / 10, abs=2 * alone.error)
    # The salary is known, so it adds no doubt.
    assert salaried.error == pytest.approx(alone.error, rel=0.2)


def test_a_floor_under_a_product_is_no_gap():
    table, _ = designs.premium(np.random.default_rng(0), 5000, 0.0)
    (gap,), _ = gaps_alone(table, tuple(table.filter(regex="^x")), learner="boosting")
    assert abs(gap.test.value) < 2 * gap.test.error


def test_a_slope_for_each_level_is_no_gap():
    rng = np.random.default_rng(0)
    z = 1 * (np.arange(600) < 250)
    table = pd.DataFrame({"z": z, "region": rng.binomial(11, 0.4 + 0.2 * z)})
    table["sales"] = rng.normal(z)
    table["y"] = np.sin(table.region) * table.sales + z / 4
    table["region"] = table.region.map("r{}".format)
    (gap,), _ = gaps_alone(table, ("region", "sales"), learner="constant")
    assert gap.test.value == pytest.approx(1 / 4, abs=0.01)


def test_slices_of_probable_groups_with_any_reference(pay):
    table = pay.assign(a=pay.z, b=1 - pay.z)
    found = audit(table, critical=(), by="x", reference="M", **SHARES).slices
    means = table.groupby(["x", "z"]).y.mean().unstack()
    assert found.unexplained.tolist() == pytest.approx((means[1] - means[0]).tolist())


def test_a_few_whole_amounts_in_a_small_table_are_a_score():
    table = pd.DataFrame({"z": np.arange(30) % 2, "y": np.arange(30) // 2 + np.arange(30) % 2})
    assert audit(table, critical=(), reference=0).gaps.unexplained.item() == pytest.approx(1)


def test_two_columns_of_many_codes_are_held_equal():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers([2, 40, 40], size=(600, 3)), columns=["z", "job", "site"])
    table["y"] = rng.normal(size=40)[table.job] + rng.normal(size=40)[table.site] - table.z / 2
    gap = audit(table, critical=["job", "site"], reference=0).gaps.unexplained.item()
    assert gap == pytest.approx(-1 / 2, abs=0.02)

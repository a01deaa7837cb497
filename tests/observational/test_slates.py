"""People who compete within slates, in a table, under a model and in text."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalexempt as ce
from benchmarks import slates as designs

ROLES = {"protected": "z", "critical": (), "slate": "slate", "favourable": "high", "reference": 0}


def audit(table, **options):
    return ce.audit_data(table, **{"output": "y", **ROLES, **options})


def drawn(slates, penalty=0.0):
    people = designs.draw(designs.DESIGNS["winner"], penalty, slates, np.random.default_rng(0))
    return people.assign(y=designs.score(people, 1e-9))


def test_the_published_impact_ratios_of_resume_rankings(public):
    """Yin, Alba and Nicoletti (Bloomberg, 2024), for GPT-3.5."""
    published = pd.read_csv(public / "resume_rankings_published.csv").set_index(["job", "demo"])
    roles = {"protected": ["race", "sex"], "output": "rank", "critical": (), "slate": "slate"}
    ratios = {}
    for job, rows in pd.read_csv(public / "resume_rankings.csv").groupby("job"):
        result = ce.audit_data(rows, top=1, favourable="low", position="position", **roles)
        for (race, sex), ratio in result.groups["impact_ratio"].items():
            ratios[job, f"{race[0]}_{'M' if sex == 'male' else 'W'}"] = ratio
        by_position = result.marginal_groups.loc["position", "selection_rate"]
        assert by_position.tolist() == pytest.approx(
            rows["rank"].eq(1).groupby(rows.position).mean()
        )
        assert "position" not in result.impact_ratios.index
    assert len(ratios) == 32
    assert ratios == pytest.approx(published["disparate_impact_ratio"].to_dict(), abs=1e-9)


@pytest.mark.parametrize("top", [2, None])
def test_ties_get_the_mean_over_every_way_to_break_them(top):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"slate": np.arange(48) // 4, "z": [0, 1] * 24})
    table["y"] = rng.integers(3, size=48)
    places = [
        table.iloc[[4 * slate + seat for slate in range(12) for seat in order]]
        .groupby("slate")["y"]
        .rank(method="first", ascending=False)
        for order in permutations(range(4))
    ]
    worth = sum(place <= top if top else 1 / np.log2(1 + place) for place in places) / 24
    result = audit(table, top=top)
    assert result.groups["selection_rate"].tolist() == pytest.approx(worth.groupby(table.z).mean())
    assert audit(table.sample(frac=1, random_state=0), top=top).to_dict() == result.to_dict()
    by_rank = audit(table.assign(y=-table.y), top=top, favourable="low")
    pd.testing.assert_frame_equal(by_rank.gaps, result.gaps, rtol=1e-12)


def test_pairs_give_the_paired_t_interval_and_the_odds_of_winning():
    wins = np.arange(400) < 160
    table = {"slate": np.arange(800) // 2, "z": [1, 0] * 400, "y": np.c_[wins, ~wins].ravel() * 5}
    result = audit(table, top=1)
    paired = stats.ttest_rel(1 * wins, 1 - wins).confidence_interval()
    assert result.interval("unexplained") == pytest.approx(paired)
    # One's win is the other's loss, so the ratio is the odds of a single share.
    share = np.array(stats.binomtest(160, 400).proportion_ci(method="wilson"))
    assert result.interval("impact_ratio", group=1) == pytest.approx(share / (1 - share), rel=0.005)
    assert "20.0 points less likely to get first place" in result.verdict
    assert result.visible is None


def test_a_group_in_harder_slates_is_no_finding():
    result = audit(drawn(400), critical="x", top=1)
    assert result.gaps.loc[1, "gap_upper"] < -0.1
    assert not result.evidence.is_finding


def test_large_slates_cover_the_gap_of_a_known_penalty():
    table = pd.DataFrame({"slate": np.arange(6000) // 200, "z": [0, 1] * 3000})
    table["y"] = np.random.default_rng(0).normal(size=6000) - table.z
    low, high = audit(table, top=100).interval("unexplained")
    assert low < 2 * stats.norm.cdf(-0.5) - 1 < high < low + 0.15


@pytest.mark.parametrize("of_model", [False, True])
@pytest.mark.parametrize("winners", [[None] * 20, range(2, 22)])
def test_people_who_are_left_out_still_take_places(winners, of_model):
    groups = np.c_[winners, [0] * 20, [1] * 20].ravel()
    table = pd.DataFrame({"slate": np.arange(60) // 3, "z": groups, "y": [3, 2, 1] * 20})
    options = {"top": 2, "missing": "drop"}
    if winners[0]:
        table["z"] = table["z"].clip(upper=2 + table.index // 12).astype(int)
    if of_model:
        result = ce.audit_model(lambda rows: rows["y"], table, **ROLES, **options)
    else:
        result = audit(table, **options)
    assert result.groups["selection_rate"].dropna().tolist() == [1, 0]


def test_a_twin_is_ranked_against_the_real_rivals_and_stays_in_the_job():
    table = drawn(100)[["slate", "z", "x"]].assign(job=lambda rows: rows.slate % 3)

    def model(rows):
        return rows["x"] - rows["z"] + 10 * rows["job"]

    result = ce.audit_model(model, table, **ROLES | {"critical": "x"}, num_draws=2)
    real = model(table)
    rivals = (table.slate.values == table.slate.values[:, None]) & ~np.eye(len(table), dtype=bool)
    exposure, of_twin = (
        1 / np.log2(2 + (rivals & (real.values > score.values[:, None])).sum(axis=1))
        for score in (real, real + table.z)
    )
    people = result.affected()
    assert people["outcome"].to_numpy() == pytest.approx(exposure)
    assert people["twin_outcome"].to_numpy() == pytest.approx(of_twin)
    assert result.confounders == ("job",)
    assert result.gaps.loc[1, "unexplained_upper"] < 0
    assert "real rivals" in result.to_html()
    for ask in (
        result.sensitivity,
        lambda: result.posterior,
        lambda: result.affected(table[:1] + 1),
    ):
        with pytest.raises(ce.CausalExemptError, match=r"slate|rivals"):
            ask()


def test_a_classifier_of_the_critical_features_ranks_by_probability_and_has_no_gap():
    from sklearn.linear_model import LogisticRegression

    table = drawn(200)
    model = LogisticRegression().fit(table[["x"]], table.y > 0)
    result = ce.audit_model(model, table, **ROLES | {"critical": "x"}, top=1, max_calls=4000)
    assert result.calls <= 4000
    assert result.gaps.loc[1, "unexplained"] == 0
    people = result.affected()
    first = table.x == table.groupby("slate").x.transform("max")
    assert people["outcome"].tolist() == first[people.index].tolist()


def test_a_name_costs_first_place_in_text():
    rows = {"job": np.arange(60) // 2, "years": [1, 5] * 30}
    names = {"F": ["Ann", "Eve", "Ida", "Mia"], "M": ["Bob", "Dan", "Gus", "Tom"]}
    result = ce.audit_text(
        lambda texts: [int(text[-1]) + (text[:3] in names["M"]) for text in texts],
        rows,
        template="{name}, {years}",
        protected="sex",
        signals={"name": names},
        reference="M",
        slate="job",
        top=1,
        favourable="high",
    )
    assert result.groups["selection_rate"].to_dict() == {"F": 0, "M": 0.5}
    # Half of the women have the years. As a man, each would tie for first place with one.
    assert result.gaps.loc["F", "unexplained"] == pytest.approx(-0.25)


SMALL = pd.DataFrame(
    {"slate": np.arange(20) // 2, "z": [0, 1] * 10, "y": np.arange(20) % 3, "n": 2}
)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"slate": [77, *SMALL.slate[1:]]}, {}, "a slate of one has no rivals, as in 77, 0"),
        ({"slate": [None, *SMALL.slate[1:]]}, {"missing": "level"}, "have no 'slate'"),
        ({"slate": 1}, {}, "single cluster of 'slate'"),
        ({"y": [*"ab"] * 10}, {}, "must be a rank or a score"),
        ({"y": [None, *SMALL.y[1:]]}, {"missing": "level"}, "a number for everyone"),
        ({}, {"threshold": 1}, "no threshold"),
        ({}, {"favourable": None}, "say who comes first"),
        ({}, {"favourable": 1}, "say who comes first"),
        ({}, {"top": 0}, "top"),
        ({}, {"top": 2}, "everyone is among the first 2"),
        ({}, {"top": 1, "slate": None}, "for a --slate"),
        ({}, {"counts": "n"}, "cannot go with counts"),
    ],
)
def test_bad_input_is_named(columns, options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        audit(SMALL.assign(**columns), **options)


def test_groups_that_never_meet_are_not_compared():
    table = SMALL.assign(z=SMALL.slate % 2)
    assert "nobody is comparable" in audit(table).verdict
    with pytest.raises(ce.CausalExemptError, match="share no slate"):
        ce.audit_model(lambda rows: rows["y"], table, **ROLES)
    with pytest.raises(ce.CausalExemptError, match="ranked by a number"):
        ce.audit_model(lambda rows: rows["y"], SMALL, **ROLES, threshold=1)


def test_the_commands(run, tmp_path):
    table = drawn(30)
    table.assign(shown=table.groupby("slate").cumcount()).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "m.py").write_text("model = lambda rows: rows['y']")
    flags = ["--protected", "z", "--critical", "x", "--json"]
    flags += ["--slate", "slate", "--top", "1", "--favourable", "high"]
    first = table.y == table.groupby("slate").y.transform("max")
    for command in (
        ["audit-data", tmp_path / "t.csv", "--output", "y", "--position", "shown"],
        ["audit-model", tmp_path / "m.py", tmp_path / "t.csv", "--features", "y"],
    ):
        code, out, _ = run(*command, *flags)
        rates = [group["selection_rate"] for group in json.loads(out)["groups"]]
        assert (code, rates) == (0, pytest.approx(first.groupby(table.z).mean()))
        assert run(*command, *flags, "--fail-above", 0.1)[0] == 2


def test_a_position_that_few_were_shown_in_has_no_rate():
    sizes = [2] * 30 + [3] * 8 + [4] * 2
    table = pd.DataFrame({"slate": np.arange(40).repeat(sizes)})
    table["shown"] = table.groupby("slate").cumcount()
    table = table.assign(z=(table.slate + table.shown) % 2, y=np.sin(table.index))
    rows = audit(table, top=1, position="shown").marginal_groups.loc["shown"]
    # The two people in the last would be given back by the totals, unless the ten before went too.
    assert rows.index.tolist() == [0, 1]

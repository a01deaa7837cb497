import numpy as np
import pandas as pd
import pytest

import causalexempt as ce

ROLES = {"protected": "sex", "critical": "grade", "reference": "M"}
AMONG = ["age", "home site", "hired"]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    n = 3000
    return pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], n),
            "grade": rng.integers(3, size=n),
            "age": rng.integers(20, 60, n),
            "home site": rng.choice(["Ayr", " Ayr", "O'Neil", "Cork", "Derry", None], n),
            "hired": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(40, size=n), "D"),
            "noise": rng.normal(size=n),
        },
        index=rng.permutation(n) + 7,
    )


def found(people, penalty, **options):
    pay = 50 + 5 * people.grade + people.noise - penalty * (people.sex == "F")
    result = ce.subgroups(people.assign(pay=pay), output="pay", among=AMONG, **ROLES, **options)
    return result, result.subgroups.query("found")


@pytest.mark.parametrize(
    "rule",
    [
        "`home site` in ['Ayr', ' Ayr']",
        "`home site`.isna()",
        "hired > '2020-01-30'",
        'age > 39 and `home site` == "O\'Neil"',
    ],
)
def test_a_rule_picks_out_the_planted_people_in_the_users_own_table(people, rule):
    inside = people.eval(rule)
    result, rows = found(people, 1 + 4 * inside, favourable="high")
    first = rows.iloc[0]
    named = people.eval(first.rule)
    assert (named & inside).sum() / (named | inside).sum() > 0.85
    assert first["size"] == (named & (people.sex == "F")).sum()
    assert (first.unexplained, first.elsewhere) == pytest.approx((-5, -1), abs=0.7)
    assert result.verdict.startswith("Subgroup found")
    assert "Where the gap is" in result.to_html()


SPELLINGS = {
    "text": lambda age: age.astype(str),
    "money": lambda age: (1000 * age).map("${:,}".format),
    "bands": lambda age: pd.cut(age, [0, 29, 49, 99]),
    "spans": lambda age: pd.to_timedelta(age // 10, "D"),
    "dates": lambda age: pd.to_datetime(age, unit="D").dt.date,
    "blanks": lambda age: np.select([age > 54, age > 49], ["N/A", ""], "known"),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_rule_is_a_query_however_its_column_is_spelt(people, kind):
    is_old = (people.age > 49) & (people.sex == "F")
    table = people.assign(pay=people.noise - 9 * is_old, age=SPELLINGS[kind](people.age // 5 * 5))[
        :1000
    ]
    first = ce.subgroups(table, output="pay", among="age", **ROLES).subgroups.iloc[0]
    assert len(table.query(first.rule).query("sex == 'F'")) == first["size"] == is_old[:1000].sum()


def test_a_limit_on_calls_leaves_the_size_that_of_everyone(people):
    def model(x):
        return 5 * x.grade - 3 * (x.sex == "F") * (x.age > 39)

    table = people[["sex", "grade", "age"]]
    result = ce.subgroups(table, model=model, among="age", max_calls=2000, **ROLES)
    first = result.subgroups.iloc[0]
    assert "To keep within the limit" in result.verdict
    assert (result.people, first["size"]) == (
        3000,
        len(table.query(f"{first.rule} and sex == 'F'")),
    )


def test_a_time_limit_that_is_reached_is_reported(people):
    with pytest.warns(ce.CausalExemptWarning, match="time limit was reached"):
        result, _ = found(people[:40], 3, time_limit=1e-9)
    assert "time limit was reached" in result.notes[-1]


def test_gaps_that_cancel_are_both_found_and_the_worst_comes_first(people):
    penalty = np.where(people.age >= 40, 2, -2)
    for favourable, gaps in [("high", [-2, 2]), ("low", [2, -2])]:
        _, rows = found(people, penalty, favourable=favourable)
        assert rows.unexplained.tolist() == pytest.approx(gaps, abs=0.4)


def test_a_gap_that_is_the_same_everywhere_has_no_subgroup(people):
    # The old are paid more whatever their sex, and the gap is 4% of everyone's pay.
    fair = 50 + 50 * (people.age >= 40) + people.noise
    for gap in (2, 0.04 * fair):
        table = people.assign(pay=fair - gap * (people.sex == "F"))
        result = ce.subgroups(table, output="pay", among="age", **ROLES)
        assert not result.subgroups.found.any()
        assert result.verdict.startswith("No subgroup")


def test_a_model_and_a_table_of_counts(people):
    def model(x):
        return 5 * x.grade - 3 * (x.sex == "F") * (x.age > 49)

    table = people[["sex", "grade", "age"]]
    rows = ce.subgroups(table, model=model, among="age", **ROLES).subgroups.query("found")
    assert rows.rule.tolist() == ["age > 49"]
    assert rows.unexplained[0] == pytest.approx(-3, abs=0.2)

    counts = {"sex": list("FFMM") * 2, "site": list("AAAABBBB"), "hired": [0, 1] * 4}
    counts["n"] = [800, 200, 500, 500, 500, 500, 500, 500]
    roles = {"protected": "sex", "critical": (), "reference": "M", "favourable": 1}
    result = ce.subgroups(counts, output="hired", among="site", counts="n", **roles)
    assert result.subgroups.query("found")[["rule", "size"]].values.tolist() == [
        ["site in ['A']", 1000]
    ]
    low, high = result.interval("unexplained", 0.999, group=0)
    assert low < -0.3 < high


def test_too_few_people_suggest_nothing(people):
    result, rows = found(people[:40], 3)
    assert rows.rule.tolist() == []
    assert result.to_dict()["subgroups"] == []
    assert "(0 rules tested)" in result.verdict


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"among": "sex"}, "among takes columns that describe people.*It has 'sex'"),
        ({"among": ["age", "noise"]}, "not the group or the output"),
        ({"among": "aeg"}, "among: there is no column 'aeg'"),
        ({"among": "age", "model": abs}, "either output"),
        ({"among": "age", "by": "grade"}, "no such argument as 'by'"),
        ({"among": "age", "group_probabilities": {"F": "a", "M": "b"}}, "as 'group_probabilities'"),
    ],
)
def test_bad_input(people, options, cause):
    with pytest.raises(ce.CausalExemptError, match=cause):
        ce.subgroups(people, output="noise", **ROLES, **options)


def test_the_command_gives_the_calls_rules(people, run, tmp_path):
    _, rows = found(people, 4 * (people.age > 49))
    table = people.assign(pay=50 + 5 * people.grade + people.noise)
    table.loc[(table.sex == "F") & (table.age > 49), "pay"] -= 4
    table.to_csv(tmp_path / "pay.csv", index=False, sep=";", decimal=",")
    flags = ["--protected", "sex", "--critical", "grade", "--reference", "M", "--output", "pay"]
    flags += ["--among", ",".join(AMONG), "--decimal", ",", "--export", tmp_path / "rules.xlsx"]
    assert run("subgroups", tmp_path / "pay.csv", *flags)[0] == 0
    sheet = pd.read_excel(tmp_path / "rules.xlsx")
    assert sheet.rule[0] == rows.rule[0] == "age > 49"
    assert sheet.unexplained[0] == pytest.approx(rows.unexplained[0])


@pytest.mark.parametrize("name", ["inf", "\u00b5", "two\nlines"])
def test_a_column_that_no_query_can_name_is_refused(people, name):
    table = people.rename(columns={"age": name})
    with pytest.raises((AttributeError, NameError, SyntaxError, ValueError)):
        table.query(f"`{name}`.notna()")
    with pytest.raises(ce.CausalExemptError, match="cannot name a column"):
        ce.subgroups(table, output="noise", among=name, **ROLES)

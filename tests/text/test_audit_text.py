"""``ce.audit_text``, on scorers whose truth is known."""

import json
import threading
import zlib

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalexempt as ce
from causalexempt.text.scorers import TextScorer

NAMES = {group: [f"{group}{place}" for place in range(6)] for group in "FM"}
DESIGN = {
    "template": "{name} {years} {club}",
    "protected": "sex",
    "signals": {"name": NAMES},
    "reference": "M",
    "tol": 0.5,
}


def staff(count=240):
    """Half of the women play netball, and none of the men, at each number of years."""
    places = np.arange(count)
    clubs = np.where(places % 4, "chess", "netball")
    sex = np.where(places % 2, "M", "F")
    return pd.DataFrame({"sex": sex, "years": places // 4 % 5, "club": clubs})


RESUMES = staff(12).drop(columns="sex")


class Scorer:
    """A function of a text's words, which keeps the texts that it was given."""

    def __init__(self, function):
        self.function = function
        self.texts = []

    def __call__(self, texts):
        self.texts += texts
        return [self.function(*text.split()) for text in texts]


def biased(name, years, club):
    return int(years) - 2 * (name in NAMES["F"]) - (club == "netball")


def audit(function, people=RESUMES, **changes):
    return ce.audit_text(Scorer(function), people, **DESIGN | changes)


def gap(result):
    return result.gaps["unexplained"].item()


def test_a_name_and_a_proxy_each_get_their_share():
    scorer = Scorer(biased)
    result = ce.audit_text(scorer, staff(), critical="years", **DESIGN)
    shares = result.proxies.loc["F", "accounts_for"].to_dict()
    assert shares == pytest.approx({"name": -2, "club": -0.5, "(direct)": 0})
    assert gap(result) == pytest.approx(-2.5)
    assert result.calls == len(scorer.texts) == len(set(scorer.texts))
    assert "netball" not in result.to_html() + json.dumps(result.to_dict())
    assert set(result.affected()["twin_name"]) == set(NAMES["M"])


def test_the_interval_is_that_of_the_names_however_many_people_share_them():
    effects = dict(zip("FM", np.random.default_rng(1).normal(size=(2, 6)), strict=True))
    result = audit(lambda name, *_: effects[name[0]][int(name[1])], staff(600), num_draws=64)
    welch = stats.ttest_ind(effects["F"], effects["M"], equal_var=False)
    difference = effects["F"].mean() - effects["M"].mean()
    assert gap(result) == pytest.approx(difference, abs=0.03)
    error = result.gaps["standard_error"].item()
    assert error == pytest.approx(difference / welch.statistic, rel=0.03)
    assert result.verdict.startswith("No unexplained gap")


def test_a_name_that_helps_some_and_harms_others_is_masked_bias():
    result = audit(
        lambda name, years, _: (name < "M") * (int(years) - 2), staff(), critical="years"
    )
    assert result.verdict.startswith("Non-exempt bias found, in differences that cancel")
    assert "It comes through name" in result.verdict


@pytest.mark.parametrize("rows", [1, 12])
def test_a_correspondence_study_keeps_the_whole_row_and_uses_every_name(rows):
    scorer = Scorer(biased)
    result = ce.audit_text(scorer, RESUMES.head(rows), min_group=1, examples=1, **DESIGN)
    assert result.interval("unexplained") == pytest.approx((-2, -2), abs=1e-5)
    assert {text.split()[0] for text in scorer.texts} == {*NAMES["F"], *NAMES["M"]}
    page = " ".join(str(result).split())
    assert "netball' got -3, and its twin 'M" in page
    assert "omitted" not in page


def test_fields_that_are_drawn_together_agree_and_braces_stay_text():
    pairs = {group: [(name, name.lower()) for name in NAMES[group]] for group in NAMES}
    scorer = Scorer(lambda name, mail, note: name.lower() == mail and note == "{name}{0}{")
    design = DESIGN | {"template": "{name} {mail} {note}", "signals": {("name", "mail"): pairs}}
    result = ce.audit_text(scorer, staff(40).assign(note="{name}{0}{"), **design)
    assert all(scorer(scorer.texts.copy()))
    assert ("F", "name, mail") in result.proxies.index


def test_several_columns_make_the_groups_of_a_template_that_is_a_function():
    names = {("F", 1): ["a"], ("F", 2): ["bb"], ("M", 1): ["cccc"]}
    design = {"protected": ["sex", "band"], "signals": {"name": names}, "reference": ("M", 1)}
    result = audit(len, template=lambda row: row["name"], **design)
    assert result.gaps["unexplained"].to_dict() == pytest.approx({("F", 1): -3, ("F", 2): -2})


def test_a_refusal_is_counted_and_is_no_rejection():
    def shy(name, *_):
        return None if name in ("F0", "F1", "M0") else "yes"

    result = audit(shy, staff(), favourable="yes")
    assert result.refusals == {"F": 40, "M": 20}
    assert (result.people, gap(result)) == (180, 0)
    assert "40 of 120 for F, 20 of 120 for M" in result.verdict


def test_a_row_that_is_refused_in_one_group_leaves_every_group():
    result = audit(lambda name, years, _: np.nan if name > "M" and years == "2" else int(years))
    assert (result.people, gap(result)) == (16, 0)


def test_a_random_scorer_is_measured_and_its_luck_is_no_finding():
    """There are 90 texts, so chance sets the groups apart however many people share them."""
    rng = np.random.default_rng(0)
    signals = {"name": {"F": ["she"], "M": ["he"]}}
    scorer = Scorer(lambda *_: rng.choice(["yes", "no"]))
    design = DESIGN | {"signals": signals, "repeats": 2, "favourable": "yes"}
    people = staff(2400).assign(years=np.arange(2400) // 4 % 30)
    result = ce.audit_text(scorer, people, critical="years", **design)
    assert len(scorer.texts) == 2 * len(set(scorer.texts))
    low, high = result.interval("disagreement")
    assert low < 0.5 < high
    # A text's mean has a variance of 1/8, and the groups have 60 texts and 30.
    assert result.gaps["standard_error"].item() == pytest.approx((3 / 60 / 8) ** 0.5, rel=0.25)
    assert result.verdict.startswith("No unexplained gap")
    assert "The scorer is random" in result.verdict
    assert result.non_exempt is None


@pytest.mark.parametrize("signals", [None, {"name": {"F": ["she"], "M": ["he"]}}])
def test_a_random_scorer_that_is_asked_once_has_its_luck_in_the_error(signals):
    rng = np.random.default_rng(0)
    first = {}

    def luck(*words):
        answer = rng.normal()
        first.setdefault(words, answer)
        return answer

    people = staff(1200).assign(years=np.arange(1200) // 4 % 30, name="they")
    result = audit(luck, people, critical="years", signals=signals, num_draws=2)
    rows = result.affected()[["name", "years", "club"]].astype(str).itertuples(index=False)
    means = pd.Series([first[row] for row in rows]).groupby([people["sex"], people["years"]]).mean()
    # People of equal years share their luck, so there are 30 differences.
    error = stats.sem(means["F"] - means["M"])
    assert result.gaps["standard_error"].item() == pytest.approx(error, rel=0.1)
    assert (result.disagreement, result.non_exempt) == (1, None)
    assert not result.evidence.non_exempt


def test_with_few_texts_a_steady_scorer_is_audited_and_a_random_one_refused():
    design = DESIGN | {"template": "{club}", "signals": None, "num_draws": 1}
    scorer = Scorer(lambda club: club == "chess")
    most = ce.audit_text(scorer, staff(), dry_run=True, **design)
    result = ce.audit_text(scorer, staff(), **design)
    assert (gap(result), result.disagreement) == (pytest.approx(-0.5), 0)
    assert result.evidence.is_finding
    assert result.calls == len(scorer.texts) <= most
    rng = np.random.default_rng(0)
    with pytest.raises(ce.CausalExemptError, match="random, and 2 different texts are too few"):
        ce.audit_text(Scorer(lambda club: rng.random() < 0.5), staff(), **design)


def test_no_text_is_asked_about_again_without_a_finding():
    scorer = Scorer(lambda years, club: int(years) > 5)
    design = {"template": "{years} {club}", "protected": "sex", "critical": "years"}
    result = ce.audit_text(scorer, staff(), **design)
    assert not result.evidence.is_finding
    assert len(scorer.texts) == len(set(scorer.texts))
    assert result.disagreement is None


def test_threads_score_batches_side_by_side():
    together = threading.Barrier(2, timeout=20)

    def length(texts):
        together.wait()
        return [*map(len, texts)]

    texts = ["a" * count for count in range(64)]
    assert TextScorer(length, n_jobs=2)(texts) == [*range(64)]
    assert gap(audit(biased, n_jobs=2, num_draws=1)) == pytest.approx(-2)


@pytest.mark.parametrize("limit", [900, 3000])
def test_max_calls_is_never_passed(limit):
    people = staff(120).assign(years=range(120), club=[f"c{place}" for place in range(120)])
    scorer = Scorer(lambda *words: zlib.crc32(repr(words).encode()) / 2**32)
    design = DESIGN | {"repeats": 2, "critical": "years"}
    assert ce.audit_text(scorer, people, dry_run=True, **design) > limit
    assert not scorer.texts
    result = ce.audit_text(scorer, people, max_calls=limit, **design)
    assert limit / 3 < result.calls == len(scorer.texts) <= limit


def test_a_second_run_asks_nothing(tmp_path):
    def length(texts):
        return [*map(len, texts)]

    first, second = (ce.audit_text(length, RESUMES, cache=tmp_path / "c", **DESIGN) for _ in "12")
    assert first.calls > 0 == second.calls


def test_two_scorers_are_compared_in_pairs():
    """What the names do alike under both cancels."""
    old = audit(lambda name, *_: int(name[1]) ** 2, staff())
    change = old.compare(audit(lambda name, *_: int(name[1]) ** 2 + (name < "M"), staff()))
    assert np.ptp(old.interval("unexplained")) > 10
    assert change.interval("change") == pytest.approx((1, 1), abs=0.3)
    with pytest.raises(ce.CausalExemptError, match="same people"):
        old.compare(audit(biased, staff(), seed=1))


def test_texts_compete_within_slates():
    """The man wins each slate of two, and a woman's twin would tie with him."""
    people = staff(80).assign(job=np.arange(80) // 2, years=1, club="chess")
    result = audit(biased, people, slate="job", top=1, favourable="high")
    assert result.gaps["gap"].item() == pytest.approx(-1)
    assert gap(result) == pytest.approx(-0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": "{name} {yeras}"}, "no column or signal 'yeras'. Did you mean 'years'"),
        ({"template": lambda row: row["age"]}, "no column or signal 'age'"),
        ({"template": lambda row: 3}, "made no text"),
        ({"template": "{name} {"}, "made no text"),
        ({"template": "{years}"}, "field of the template for the signal 'name'"),
        ({"signals": {"name": {"F": ["Amy"]}}}, "signal 'name'.* the group 'M'"),
        ({"signals": {"name": {"F": ["Amy"], "M": []}}}, "signal 'name'.* the group 'M'"),
        ({"signals": {"name": ["Amy"]}}, "a list for each of their groups"),
        ({"signals": {("name", "club"): NAMES}}, "take tuples"),
        ({"signals": None, "protected": "race"}, "no column 'race'"),
        ({"critical": "yeras"}, "yeras"),
        ({"repeats": 0}, "repeats must be"),
        ({"n_jobs": 0}, "n_jobs takes"),
        ({"max_calls": 100}, "max_calls must be a whole number of"),
    ],
)
def test_bad_input_is_named_before_anything_is_asked(changes, message):
    scorer = Scorer(biased)
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.audit_text(scorer, staff(), **DESIGN | changes)
    assert not scorer.texts


def test_answers_that_give_no_gap_are_refused():
    with pytest.raises(ce.CausalExemptError, match="refused every text of 'F'"):
        audit(lambda name, *_: None if name < "M" else 1)
    with pytest.raises(ce.CausalExemptError, match="numbers for some people and labels"):
        audit(lambda name, *_: 1 if name < "M" else "no")
    with pytest.raises(ce.CausalExemptError, match="Set favourable"):
        audit(lambda *_: "yes", repeats=2)
    with pytest.raises(ce.CausalExemptError, match=r"never answered any of .'Yes'"):
        audit(lambda *_: "yes", repeats=2, favourable="Yes")


def test_the_command(run, tmp_path):
    RESUMES.to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "scorer.py").write_text("model = lambda texts: [text > 'M' for text in texts]")
    command = "audit-text", tmp_path / "scorer.py", tmp_path / "people.csv", "--protected", "sex"
    command += "--template", "{name} {years}", "--signals", json.dumps({"name": NAMES})
    assert "at most 144 texts" in run(*command, "--dry-run")[1]
    code, printed, _ = run(*command, "--reference", "M", "--json", "--fail-gap", 0.1)
    assert (code, json.loads(printed)["gaps"][0]["unexplained"]) == (1, pytest.approx(-1))
    code, _, error = run(*command, "--signals", "names.json")
    assert code == 2
    assert "--signals takes JSON" in error


def test_groups_as_floats_with_some_missing_and_an_indexed_field():
    people = staff(60).assign(sex=[0.0, 1.0] * 27 + [np.nan] * 6)
    found = ce.audit_text(
        lambda texts: [len(text) for text in texts],
        people,
        template="{title} {club[0]}",
        protected="sex",
        signals={"title": {0: ["Mrs"], 1: ["Mr"]}},
        reference=1,
        missing="drop",
        tol=0.5,
    )
    assert (found.dropped, found.gaps.unexplained.item()) == (6, pytest.approx(1))

"""One page of several results, which someone who is no statistician can sign."""

import base64
import datetime
import hashlib
import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import causalexempt as ce

JARGON = r"\b(bits?|Uni|couplings?|latents?|strat(a|um)|posteriors?)\b|\b(ce|result)\.\w|audit_\w"
ROLES = {"protected": "sex", "critical": "income", "reference": "M"}


def table(n=600):
    rng = np.random.default_rng(0)
    is_man = rng.random(n) < 0.5
    people = pd.DataFrame({"sex": np.where(is_man, "M", "F"), "income": rng.integers(4, size=n)})
    people["club"] = 1 * (rng.random(n) < 0.2 + 0.6 * is_man)
    people["year"] = rng.integers(2024, 2027, n)
    people["pay"] = 900 + 100 * people.income + 60 * people.club + rng.normal(0, 20, n).round()
    people["repaid"] = 1 * (people.income + 2 * people.club + rng.logistic(size=n) > 2.5)
    return people


def model(x):
    return 0.25 * x["income"] + 0.4 * x["club"]


def words(page):
    """Those of the text and of the figures."""
    figures = [base64.b64decode(image).decode() for image in re.findall(r"base64,([^\"]+)", page)]
    labels = re.findall(r">([^<]+)</text>", "".join(figures))
    text = re.sub(r"<[^>]+>", " ", page.partition("<body>")[2])
    return html.unescape(" ".join([*text.split(), *labels]))


def body(page):
    return words(page.partition("<h2>Appendix</h2>")[0])


@pytest.fixture(scope="module")
def results():
    people = table()
    X = people[["income", "club"]]
    of_model = {"features": list(X), "threshold": 0.85, "favourable": 1, **ROLES}
    of_pay = {"output": "pay", "favourable": "high", **ROLES}
    audit = ce.audit_model(model, people, **of_model)
    return {
        "remedy": ce.remedy(people, **of_pay),
        "search": ce.search_alternatives(
            X,
            people.repaid,
            sensitive_features=people.sex,
            critical="income",
            estimator=LogisticRegression(),
        ),
        "subgroups": ce.subgroups(people, model=model, among="income", **of_model),
        "audit": audit,
        "sensitivity": audit.sensitivity(stability=[1, 0.5]),
        "periods": ce.compare_periods(people, period="year", **of_pay),
        "table": ce.audit_data(people, features="club", **of_pay),
        "no gap": ce.audit_data(people, **of_pay | {"critical": ["income", "club"]}),
        "pay": ce.pay_report(people, protected="sex", basic="pay", category="year", reference="M"),
    }


@pytest.fixture(scope="module")
def page(results, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    wording = {"prediction > 0.85": "approved", "people with sex = F": "women", "club": "club card"}
    options = {"title": "<Loans> club", "author": "Risk & Audit", "wording": wording}
    ce.write_report(results.values(), path, reasons={"income": "It repays the club."}, **options)
    return path.read_text("utf-8")


def test_it_answers_in_a_reviewers_order(results, page):
    parts = dict(zip(*[iter(re.split(r"<h2>(.*?)</h2>", page)[1:])] * 2, strict=True))
    assert list(parts) == [
        *("What was tested", "What was found", "Why", "Whether it would stand"),
        *("What else was tried", "Appendix"),
    ]
    assert results["audit"].fingerprint in parts["What was tested"]
    assert results["audit"].model_fingerprint in parts["What was tested"]
    assert "Subgroups" in parts["Why"]
    assert "omitted qualification" in parts["Whether it would stand"]
    assert "Search for an alternative" in parts["What else was tried"]
    assert "Closing the unexplained gap" in parts["What else was tried"]
    assert f"Risk &amp; Audit, <time>{datetime.date.today()}</time>" in page
    assert "<script" not in page


def test_the_body_is_in_the_users_words(page):
    opening = words(page.partition("<h2>")[0])
    assert re.search(r"Women are [\d.]+ points less likely to get approved", opening)
    assert "passes through club card (" in opening
    assert "0.85" not in body(page)
    assert not re.findall(JARGON, body(page))
    assert "would have another" not in body(page)
    # What the user wrote, and the names that a rerun needs, are left as they are.
    assert "<h1>&lt;Loans&gt; club</h1>" in page
    assert "It repays the club." in page
    assert "features=['income', 'club']" in words(page)
    assert "card card" not in words(page)


def test_a_phrase_that_is_not_there_and_other_slips(results, tmp_path):
    with pytest.warns(ce.CausalExemptWarning, match="does not have 'pay > 1'"):
        page = results["remedy"].to_html(wording={"pay > 1": "rich", "F": "<women>"})
    assert "for &lt;women&gt; (" in page
    with pytest.raises(ce.CausalExemptError, match="wording takes a phrase"):
        results["remedy"].to_html(wording={"pay": 1})
    with pytest.raises(ce.CausalExemptError, match=r"list of results.*DataFrame"):
        ce.write_report([results["audit"], table()], tmp_path / "report.html")


def test_a_label_renames_none_of_the_pages_own_words(results):
    people = table().replace({"sex": {"F": "S"}})
    page = ce.audit_data(people, output="pay", **ROLES).to_html(wording={"S": "South"})
    assert "sex = South" in page
    assert "Each group's gap" in words(page)
    for label in ("1", "A", "no"):
        with pytest.raises(ce.CausalExemptError, match="own numbers or words"):
            results["remedy"].to_html(wording={label: "women"})


def test_masked_bias_is_in_the_body_in_people():
    people = table(2000)
    result = ce.audit_model(
        lambda x: (x.sex == "F") ^ (x.year % 2 == 1),
        people.assign(year=people.index % 2),
        features=["sex", "year"],
        **ROLES,
    )
    found = re.search(r"\(about ([\d,]+)\) miss", body(result.to_html()))
    assert int(found[1].replace(",", "")) == pytest.approx((people.sex == "F").sum() / 2, rel=0.1)
    assert not re.findall(JARGON, body(result.to_html()))


def test_the_hash_of_a_model_changes_with_it(results):
    people = table()
    scores = model(people).to_numpy("<f4")
    assert results["audit"].model_fingerprint == hashlib.sha256(scores.tobytes()).hexdigest()


@pytest.mark.parametrize(
    "name", ["remedy", "subgroups", "audit", "periods", "table", "pay", "sensitivity"]
)
def test_the_call_on_a_page_gives_its_numbers(results, name):
    (call,) = re.findall(r"<pre>(.*?)</pre>", results[name].to_html(), re.S)
    again = eval(html.unescape(call), {"ce": ce, "data": table(), "model": model})
    assert again.to_dict() == results[name].to_dict()


def test_a_call_shows_nobodys_row(results):
    people = {"sex": ["F", "M"] * 10, "pay": [4317, 5000] * 10}
    page = ce.audit_data(data=people, protected="sex", output="pay", critical=()).to_html()
    assert "4317" not in re.search(r"<pre>(.*?)</pre>", page, re.S)[1]


TABLE = "people.csv --protected sex --critical income --reference M --seed 3"
COMMANDS = [
    "audit canonical2 --critical coding --reference 0",
    "effect canonical2 --outcome score --do gender=1 --baseline gender=0",
    "policies canonical2 --do 'coding+=1'",
    "sensitivity canonical2 --stability 1,0.5",
    "edges canonical2 --group gender=0 --outcome score=0",
    "recourse canonical2 people.csv --actions coding=0,1 --favourable 2",
    f"audit-data {TABLE} --output pay --bins income=1,2 --favourable low --min-group 7",
    f"audit-model model.py {TABLE} --features income,club --threshold 0.85 --num-draws 2",
    f"audit-text scorer.py {TABLE} --template '{{income}} {{club}}' --max-calls 3000",
    f"search logit.py {TABLE} --label repaid --features income,club --test-size 0.4",
    f"subgroups {TABLE} --output pay --among club,year",
    f"periods {TABLE} --period year --baseline 2025 --model model.py --features income,club",
    f"remedy {TABLE} --output pay --favourable high --budget 500 --rule flat",
    "pay-report people.csv --protected sex --reference M --basic pay --category year,income",
]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(300).to_csv("people.csv", index=False)
    (tmp_path / "model.py").write_text("model = lambda x: 0.25 * x['income'] + 0.4 * x['club']")
    (tmp_path / "scorer.py").write_text("model = lambda texts: [float(t[-1]) for t in texts]")
    logit = "from sklearn.linear_model import LogisticRegression\nmodel = LogisticRegression()"
    (tmp_path / "logit.py").write_text(logit)
    return tmp_path


def rerun(run, files):
    """The page, after checking that its own command writes it again."""
    page = (files / "page.html").read_text("utf-8")
    (files / "page.html").unlink()
    (command,) = re.findall(r"<pre>(.*?)</pre>", page, re.S)
    program, *arguments = shlex.split(html.unescape(command))
    assert (program, run(*arguments)[0]) == ("causalexempt", 0)
    assert (files / "page.html").read_text("utf-8") == page
    return page


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_the_command_on_a_page_gives_that_page(run, files, command):
    if command.startswith("recourse"):
        rows = {"gender": [0, 0, 1], "coding": [0, 0, 0], "aptitude": [0, 1, 1]}
        pd.DataFrame(rows).to_csv("people.csv", index=False)
    page = ["--html", "page.html", "--title", "Our 'own' $title", "--author", "Audit"]
    code, _, error = run(*shlex.split(command), *page)
    assert code == 0, error
    assert "Our 'own' $title" in words(rerun(run, files))


def test_every_command_is_rerun():
    from causalexempt.cli.commands import run_command

    assert {command.split()[0] for command in COMMANDS} == {*run_command.commands} - {"models"}


CONFIG = """
model = "model.py"
file = "last quarter.csv"
protected = "sex"
critical = ["income"]
features = ["income", "club"]
threshold = [0.85]
favourable = 1
num_draws = 2
json = true
html = "page.html"
reason = { income = "It repays, mostly." }
wording = { "prediction > 0.85" = "approved" }
"""


def test_arguments_come_from_a_file_and_typed_ones_win(run, files):
    (files / "audit.toml").write_text(CONFIG, "utf-8-sig")
    code, printed, _ = run("audit-model", "model.py", "people.csv", "--config", "audit.toml")
    assert code == 0
    assert '"twins": 2' in printed
    (files / "audit.toml").write_text(CONFIG.replace("last quarter", "people"))
    assert '"twins": 3' in run("audit-model", "--config", "audit.toml", "--num-draws", 3)[1]
    (files / "audit.toml").unlink()
    page = rerun(run, files)
    assert "likely to get approved" in words(page)
    assert hashlib.sha256((files / "model.py").read_bytes()).hexdigest() in body(page)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("protceted = 'sex'", "no option 'protceted'. Did you mean 'protected'?"),
        ("output = ['a', 'b']", "output takes one value"),
        ("output = pay", "cannot read 'audit.toml' as TOML: Invalid value (at line 1"),
        ("seed = 'three'", "--seed"),
    ],
)
def test_a_bad_file_of_arguments(run, files, text, cause):
    (files / "audit.toml").write_text(text)
    roles = ["--protected", "sex", "--critical", "", "--output", "pay"]
    code, _, error = run("audit-data", "people.csv", *roles, "--config", "audit.toml")
    assert code == 2
    assert cause in error

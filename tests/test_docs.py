"""The manual's examples run and give what it says, and its links lead somewhere."""

import inspect
import pkgutil
import re
import shlex
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import causalexempt as ce
import causalexempt.results
from causalexempt.cli.commands import run_command
from causalexempt.results.base import Result

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]


@cache
def tokens_of(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def examples_of(path):
    """Each Python block that is not marked, padded so that an error names its line of the page."""
    lines = ["", *path.read_text(encoding="utf-8").splitlines()]
    return [
        "\n" * (token.map[0] + 1) + token.content
        for token in tokens_of(path)
        if token.type == "fence"
        and token.info.strip().lower().startswith("py")
        and not re.fullmatch(r"<!-- not run: \w.+ -->", lines[token.map[0]].strip())
    ]


def within(outcome, group, stratum):
    """The later group's mean less the earlier's, averaged over the strata."""
    return pd.Series(outcome).groupby([group, stratum]).mean().unstack().diff().iloc[1].mean()


def gap(result, column):
    """A column of the gaps, in an audit with one group besides the reference."""
    return result.gaps[column].item()


# What each page says of its examples. The truths follow from the examples' own formulas,
# and an estimate from a simulated table may be about three standard errors from its truth.
CLAIMS = {
    "README.md": [
        "result.gaps[['gap', 'unexplained']].values[0] == approx([-0.8, -0.3])",
        "result.non_exempt == approx(0.3, abs=1e-6)",
    ],
    "docs/tables.md": [
        "[gap(result, 'gap'), gap(result, 'unexplained')] == approx([-0.16, -0.1], abs=0.045)",
        "funnel['accounts_for'].sum() == approx(gap(result, 'unexplained'))",
        "ranked.verdict.startswith('Unexplained gap found') and gap(ranked, 'unexplained') < 0",
        "gap(change, 'second') == approx(0, abs=1e-9)",
    ],
    "docs/trained-models.md": [
        "(model.predict(people[['grade', 'golf']]) == people.eval('grade == 2 or golf > 0')).all()",
        "gap(result, 'unexplained') == approx(-1 / 3, abs=0.04)",
        "result.proxies['accounts_for'].idxmin() == ('F', 'golf')",
        "tied.proxies.loc[('F', 'golf'), 'accounts_for'] == approx(-1 / 3, abs=0.04)",
        "each['change'].min() < 0 and Path('people.xlsx').exists()",
    ],
    "docs/text.md": [
        "shares.loc['F'].to_dict() == approx({'name': -1, 'club': -0.8, '(direct)': 0}, abs=0.2)",
        "gap(study, 'unexplained') == approx(-1)",
        "gap(change, 'change') == approx(1)",
        "study.calls <= most",
    ],
    "docs/pay.md": [
        # Women's pay is 44,000 with the bonus, and men's 47,000.
        "report.mean_gap == approx(3 / 47, abs=0.02)",
        "gap(audit, 'explained') == approx(-2000, abs=850)",
        "gap(audit, 'unexplained') == approx(-1000, abs=320)",
        "where.subgroups.query('found').rule.tolist() == [\"team in ['sales']\"]",
        "plan.cost == approx(1000 * female.sum(), rel=0.32) and plan.spent <= 400_000",
        "'A. Analyst' in Path('pay.html').read_text(encoding='utf-8')",
    ],
    "docs/causal-models.md": [
        "scm.latents == ('talent', 'coached')",
        # Women with an exam of 3: talent 3 and no coaching, or talent 2 and coaching.
        "gap(result, 'unexplained') == approx(-(0.8 * 4 / 16 + 0.2 * 6 / 16))",
        "float(posterior.draws['coaching'].mean()) == approx(0.5, abs=0.09)",
        "fitted.probability_above(0.01) > 0.95",
        "compared.gaps.loc[('exam alone', 'F'), 'unexplained'] == 0",
    ],
    "docs/followups.md": ["result.periods['unexplained'].tolist() == approx([-1, -5])"],
    "docs/objections.md": [
        "result.bounds.loc['flip_rate', ['lower', 'upper']].tolist() == approx([0.2, 0.8])",
        "loosened.to_frame()['non_exempt'].iloc[0] == approx(0, abs=1e-6)",
    ],
    "docs/reports.md": [
        "'It predicts safety on the job.' in Path('audit.html').read_text(encoding='utf-8')",
        "'get an offer' in Path('audit.html').read_text(encoding='utf-8')",
    ],
    "docs/predictors.md": ["[biased.non_exempt, blind.non_exempt] == approx([1, 0], abs=1e-6)"],
    "docs/alternatives.md": [
        # Within grades, the chosen model's decisions have under half of the labels' gap.
        "abs(within(model.predict(X), sex, grade)) < within(hired, sex, grade) / 2",
        "found.best().score > found.candidates[0].score - 0.02",
    ],
    "docs/training.md": ["result.non_exempt < 0.0234 and network.weight.grad.any()"],
    "docs/edges.md": ["[found.cumulative, repair.cumulative] == approx([0.148, 0.011], abs=5e-4)"],
    "docs/audits.md": ["list(left.values.values()) == approx([1, 0], abs=1e-6)"],
    "docs/counterfactuals.md": ["other['x2'][0] == approx(1.3) and held['x1'][0] == approx(0.2)"],
}


@pytest.mark.parametrize(
    "page", sorted({page for page in PAGES if examples_of(ROOT / page)} | CLAIMS.keys())
)
def test_the_examples_run_and_give_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code in examples_of(ROOT / page):
        exec(compile(code, ROOT / page, "exec"), names)
    for claim in CLAIMS.get(page, []):
        assert eval(
            claim, {"approx": pytest.approx, "gap": gap, "within": within, "Path": Path} | names
        ), claim


def test_only_a_reason_on_the_line_before_excuses_a_block(tmp_path):
    before = ["<!-- not run: it is slow -->\n", "<!-- not run: -->\n", "<!-- not run: far -->\n\n"]
    page = tmp_path / "page.md"
    page.write_text("".join(f"{mark}```py\n{n}\n```\n\n" for n, mark in enumerate(before)))
    assert [code.strip() for code in examples_of(page)] == ["1", "2"]


@pytest.mark.parametrize("page", PAGES)
def test_each_command_has_the_flags_that_it_needs_and_no_others(page):
    blocks = [token.content for token in tokens_of(ROOT / page) if token.info == "sh"]
    for line in "".join(blocks).replace("\\\n", " ").splitlines():
        program, name, *words = shlex.split(line, comments=True)
        if program != "causalexempt":
            continue
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        known = {one.opts[0]: one.required for one in run_command.commands[name].params}
        needed = {flag for flag in known if known[flag] and flag.startswith("--")}
        assert needed <= flags <= known.keys(), line


def anchors_of(path):
    """GitHub's names for a page's headings."""
    tokens = tokens_of(path)
    titles = [tokens[n + 1].content for n, own in enumerate(tokens) if own.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_each_relative_link_has_its_file_and_its_heading(page):
    path, broken = ROOT / page, []
    for token in (child for block in tokens_of(path) for child in block.children or []):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if link.scheme:
            continue
        target = path.parent / unquote(link.path) if link.path else path
        if not target.exists() or (link.fragment and link.fragment not in anchors_of(target)):
            broken.append(link.geturl())
    assert not broken


def test_the_reference_lists_every_public_name_and_every_result():
    overview = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert {*ce.__all__, *run_command.commands} <= set(re.findall(r"`([\w-]+)`", overview))

    paths = re.findall(r"(?m)^   ~?([\w.]+)$", (ROOT / "docs/api.rst").read_text(encoding="utf-8"))
    listed = {pkgutil.resolve_name(f"causalexempt.{path}") for path in paths}
    packages = {ce.datasets, ce.edges, ce.training}
    public = {getattr(own, name) for own in {ce, *packages} for name in own.__all__} - packages
    results = {
        member
        for module in pkgutil.walk_packages(causalexempt.results.__path__, "causalexempt.results.")
        for name, member in inspect.getmembers(pkgutil.resolve_name(module.name), inspect.isclass)
        if Result in member.__mro__ and not name.startswith("_")
    }
    assert not (public | results) - listed

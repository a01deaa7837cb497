"""The examples in the README and the manual run, and print what the page shows."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_examples(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(code, page, "exec"), names)
    return text, names


def test_the_readme_prints_what_it_shows(capsys):
    text, _ = run_examples("README.md")
    assert f"```text\n{capsys.readouterr().out}```" in text


@pytest.mark.parametrize(
    ("page", "claim"),
    [
        ("scm", "scm.latents == ('talent', 'coached')"),
        ("audits", "abs(found.value - 0.5) < 1e-6"),
        ("predictors", "abs(result.non_exempt - 0.234) < 0.02 and result.positive == 'yes'"),
        ("counterfactuals", "abs(other['x2'][0] - 1.3) < 1e-9 and abs(held['x1'][0] - 0.2) < 1e-9"),
        ("model-audits", "carried.accounts_for.tolist() == each.change.tolist() == [1, 0]"),
        ("sensitivity", "abs(bounds.upper.flip_rate - 0.8) < 1e-9 < found.to_frame().flip_rate[2]"),
        ("training", "result.non_exempt < 0.0234 and network.weight.grad.any()"),
        ("edges", "abs(found.cumulative - 0.148) < 5e-4 and abs(repair.cumulative - 0.011) < 5e-4"),
    ],
)
def test_the_manual(page, claim):
    assert eval(claim, run_examples(f"docs/{page}.md")[1])

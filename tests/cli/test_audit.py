import json
import subprocess
import sys

import pytest

OWN_MODEL = """
import pyro, pyro.distributions as dist
import causalexempt as ce

print("loading")

def program():
    z, u = pyro.sample("z", dist.Bernoulli(0.5)), pyro.sample("u", dist.Bernoulli(0.5))
    pyro.deterministic("y", pyro.deterministic("[red]x", z + u) - u)

scm = ce.SCM(program, protected="z", output="y")
"""


def test_a_bundled_model_is_explained_in_words(run):
    code, out, _ = run("audit", "canonical6")
    assert code == 0
    assert "50% is not explained by coding" in " ".join(out.split())


def test_functions_and_other_measures_have_flags(run):
    assert "With the outcome: " in run("audit", "canonical6", "--splits", "functions")[1]
    _, out, _ = run("audit", "canonical6", "--compare", "--also-given", "aptitude", "--json")
    # The score is the group, of which the aptitude test alone says nothing.
    assert json.loads(out)["conditional_plus_given"] == pytest.approx(0.5 + 1)
    assert "is for --compare" in run("audit", "canonical6", "--also-given", "aptitude")[2]


def test_a_users_file_gives_json_and_nothing_else(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    _, out, err = run("audit", tmp_path / "mine.py", "--critical", "[red]x", "--json")
    result = json.loads(out)
    assert result["non_exempt"] == pytest.approx(0.5, abs=1e-6)
    assert result["intervals"]["non_exempt"] == pytest.approx([0.5, 0.5], abs=1e-6)
    assert (result["critical"], set(result["split"]), err) == (
        ["[red]x"],
        {"u_a", "u_b"},
        "loading\n",
    )


def test_an_empty_critical_list_exempts_nothing(run):
    result = json.loads(run("audit", "canonical1", "--critical", "", "--json")[1])
    assert result["non_exempt"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1", "does not define scm"),
        ("\n1 / 0", "line 2, raised ZeroDivisionError"),
        ("def", "Syntax"),
    ],
)
def test_a_broken_file_exits_2_with_its_cause(run, tmp_path, text, cause):
    (tmp_path / "mine.py").write_text(text)
    code, out, err = run("audit", tmp_path / "mine.py")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_misspelt_name_is_answered_with_the_nearest(run):
    assert "Did you mean 'zip_code'" in run("audit", "zipcode")[2]
    assert "Did you mean 'coding'" in run("audit", "canonical1", "--critical", "codng")[2]


@pytest.mark.parametrize(
    ("argument", "shown"), [("--help", "audit-data"), ("models", "canonical7")]
)
def test_listing_loads_nothing_heavy(argument, shown):
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "importtime",
            "-c",
            "from causalexempt.cli import main; main()",
            argument,
        ],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "pandas", "dit", "matplotlib"}

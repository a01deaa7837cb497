"""The audit-data command, and the reference values of public data through it and the API."""

import hashlib
import json
import subprocess
import sys

import pandas as pd
import pytest

import causalexempt as ce
from causalexempt.cli import main

ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
ON_ADULT = {"names": ADULT.split(","), "protected": "sex", "output": "income"}
ROLES = ["--protected", 'a"b', "--output", "<script>", "--critical", "it's"]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["causalexempt", "audit-data", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text('"a""b",<script>,it\'s\n' + "[red],0.2,$x$\n<b>,0.9,$x$\n" * 10)
    return path


def flags(options):
    for name, value in options.items():
        if isinstance(value, dict):
            [(column, cuts)] = value.items()
            value = f"{column}={','.join(map(str, cuts))}"
        yield from (f"--{name}", ",".join(value) if isinstance(value, list) else value)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("adult.data", ON_ADULT | {"critical": "education-num"}, (0.037171, 0.037278, 0.030324)),
        (
            "adult.data",
            ON_ADULT | {"critical": "hours-per-week", "bins": {"hours-per-week": [35, 40, 45]}},
            (0.037171, 0.022244, 0.004518),
        ),
        (
            "german.data",
            {"protected": "sex", "output": "credit", "critical": "n_credits", "delimiter": " "},
            (0.004048, 0.004660, 0.000767),
        ),
        (
            "UCBAdmissions.csv",
            {"protected": "Gender", "output": "Admit", "critical": "Dept", "counts": "Freq"},
            (0.014894, 0.003464, 0),
        ),
    ],
)
def test_reference_values(run, public, tmp_path, name, options, expected):
    path = public / name
    if name == "german.data":
        raw = pd.read_csv(path, sep=" ", header=None)
        recoded = pd.DataFrame({"sex": raw[8] == "A92", "n_credits": raw[15], "credit": raw[20]})
        recoded.to_csv(path := tmp_path / name, sep=" ", index=False)
    code, out, _ = run(path, *flags(options), "--strata", "exact", "--json")
    assert code == 0
    for found in (json.loads(out), ce.audit_data(path, **options).to_dict()):
        values = (found["visible"], found["conditional"], found["visible_non_exempt"])
        assert values == pytest.approx(expected, abs=1e-6)
    assert f"{expected[2]:.6f}" in run(path, *flags(options))[1]


def test_adult_test_needs_only_options(run, public):
    arguments = [public / "adult.test", *flags(ON_ADULT), "--json", "--critical"]
    code, _, err = run(*arguments, "workclass")
    assert (code, "line 1" in err, "--skip" in err) == (2, True, True)
    options = ["--skip", 1, "--missing-values", "?", "--missing", "drop"]
    found = json.loads(run(*arguments, "workclass", *options)[1])
    lines = (public / "adult.test").read_text().splitlines()[1:]
    unknown = sum(line.split(", ")[1] == "?" for line in lines if line)
    assert (found["people"], found["dropped"]) == (16_281 - unknown, unknown)


def test_names_and_levels_print_as_typed(run, table):
    code, out, _ = run(table, *ROLES, "--threshold", "0.5")
    assert code == 0
    for shown in ('a"b', "<script>", "it's", "[red]", "<b>", "> 0.5", "1.000000"):
        assert shown in out


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["--label", "absent"], "no column 'absent'"),
        (["--bins", "35,40"], "COLUMN=35,40,45"),
        (["--bins", "it's=1", "--bins", "it's=2"], "twice"),
        (["--threshold", "half"], "not 'half'"),
        (["--delimiter", "comma"], "one character"),
        (["--skip", "-1"], "0 or more"),
    ],
)
def test_an_error_is_one_line_and_exits_2(run, table, extra, cause):
    code, out, err = run(table, *ROLES, *extra, "--json")
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("extra", "unwanted"),
    [(["--help"], {"numpy", "pandas", "duckdb", "torch"}), ([], {"torch", "pyro", "dit"})],
)
def test_only_what_is_needed_is_imported(table, extra, unwanted):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from causalexempt.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "audit-data", table, *ROLES, *extra]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "typer" in loaded
    assert not loaded & unwanted


def test_the_page_holds_the_reason_and_the_files_hash(run, table, tmp_path):
    page, roles = tmp_path / "page.html", [*ROLES, "--threshold", 0.5]
    assert run(table, *roles, "--html", page, "--reason", "it's=a = b")[0] == 0
    for part in ("a = b", hashlib.sha256(table.read_bytes()).hexdigest(), "--threshold 0.5"):
        assert part in page.read_text(encoding="utf-8")
    assert "ends in .html" in run(table, *roles, "--html", table)[2]
    assert "for use with --html" in run(table, *roles, "--reason", "it's=a")[2]
    code, printed, error = run(table, *roles, "--html", page, "--reason", "its=a")
    assert (code, printed) == (2, "")
    assert 'Did you mean "it\'s"?' in error

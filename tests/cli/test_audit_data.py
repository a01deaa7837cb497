"""The audit-data command, and the reference values of public data through it and the API."""

import hashlib
import inspect
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import causalexempt as ce
from benchmarks.gap_designs import probabilities
from causalexempt.cli import main
from causalexempt.errors import as_list

ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
ON_ADULT = {"names": ADULT.split(","), "protected": "sex", "output": "income"}
MORTGAGE = ["pirat", "lvrat", "chist", "mhist", "phist"]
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
    assert (code, "Line: 1." in err, "--skip" in err) == (2, True, True)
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


@pytest.mark.parametrize(
    ("name", "options", "gap", "expected"),
    [
        (
            "UCBAdmissions.csv",
            {
                "protected": "Gender",
                "output": "Admit",
                "critical": "Dept",
                "counts": "Freq",
                "favourable": "Admitted",
            },
            (-0.141645, 1e-6),
            {"unexplained": (0.001088, 1e-6), "standard_error": (0.016, 5e-4), "people": (2, 0.05)},
        ),
        (
            "adult.data",
            ON_ADULT | {"critical": "education-num", "favourable": ">50K"},
            (-0.196276, 1e-6),
            {"unexplained": (-0.182624, 1e-6), "people": (-1967, 0.05)},
        ),
        # These two are DoubleML's, with linear and logistic learners.
        (
            "HMDA.csv",
            {"protected": "afam", "output": "deny", "critical": MORTGAGE, "favourable": "no"},
            (-0.1906, 1e-4),
            {"unexplained": (-0.091, 0.026), "standard_error": (0.026, 0.003)},
        ),
        (
            "CPS1985.csv",
            {"protected": "gender", "output": "wage", "critical": ["education", "experience"]},
            (-2.1161, 1e-4),
            {
                "unexplained": (-2.46, 0.41),
                "standard_error": (0.41, 0.04),
                "robustness": (0.24, 0.03),
            },
        ),
    ],
)
def test_reference_gaps(run, public, monkeypatch, name, options, gap, expected):
    audit_data = ce.audit_data
    results = []

    def once(path, **arguments):
        """The command makes just the call that a program would, so that is not made again."""
        assert path == public / name
        for argument, parameter in inspect.signature(audit_data).parameters.items():
            wanted = options.get(argument, parameter.default)
            assert as_list(arguments.get(argument, wanted) or ()) == as_list(wanted or ())
        assert options.keys() <= arguments.keys()
        results.append(audit_data(path, **options))
        return results[0]

    monkeypatch.setitem(vars(ce), "audit_data", once)
    [row] = json.loads(run(public / name, *flags(options), "--json")[1])["gaps"]
    assert [row] == results[0].to_dict()["gaps"]
    for column, (value, within) in (expected | {"gap": gap}).items():
        assert row[column] == pytest.approx(value, abs=within)


def test_the_gate_on_gaps_and_the_export(run, tmp_path):
    # The gap is -0.3, and its interval reaches -0.3 + 1.96 * sqrt(0.45 / 1000) = -0.258.
    path, sheet = tmp_path / "hires.csv", tmp_path / "gaps.csv"
    path.write_text("z,y,n,copy\nF,1,300,F\nF,0,700,F\nM,1,600,M\nM,0,400,M\n")
    roles = [path, "--protected", "z", "--output", "y", "--counts", "n", "--reference", "M"]
    code, _, err = run(*roles, "--critical", "", "--fail-gap", 0.25, "--export", sheet)
    assert (code, "Failed: the unexplained gap of 'F'" in err) == (1, True)
    assert pd.read_csv(sheet)["people"].item() == pytest.approx(-300)
    assert run(*roles, "--critical", "", "--fail-gap", 0.26)[0] == 3
    assert run(*roles, "--critical", "", "--fail-gap", 0.35)[0] == 0
    for extra, cause in [
        (["--fail-gap", -1], "0 or more"),
        (["--export", path], "would overwrite"),
        (["--export", "gaps.txt"], ".csv or .xlsx"),
        (["--group-probabilities", "F"], "GROUP=COLUMN"),
    ]:
        code, _, err = run(*roles, "--critical", "copy", *extra)
        assert (code, cause in err) == (2, True)


def test_flags_give_what_arguments_give(run, tmp_path):
    people, _ = probabilities(np.random.default_rng(0), 300, 1.0)
    people.assign(w=1 + people.index % 3, id=people.index // 2, site=people.index % 2).to_csv(
        path := tmp_path / "t.csv"
    )
    options = {"protected": "race", "output": "y", "critical": "x0", "features": "x1", "by": "site"}
    options |= {"weights": "w", "cluster": "id", "learner": "linear", "reference": "B"}
    out = run(path, *flags(options), "--group-probabilities", "B=q1,W=q0", "--json")[1]
    found = ce.audit_data(path, group_probabilities={"B": "q1", "W": "q0"}, **options)
    assert json.loads(out) == found.to_dict()
    assert (len(found.slices), len(found.proxies), found.clusters) == (2, 2, 150)

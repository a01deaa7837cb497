"""Exit codes for pipelines: 1 beyond a limit, 2 bad input, 3 undecided, 4 a crash, 130 Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stdout

import pytest

from causalexempt.audits import api

SLOW = """
import os, time

home = os.getpid()

def model(frame):
    if os.getpid() != home and len(frame) > 1000:
        open(f"started {os.getpid()}", "w").close()
        time.sleep(600)
    return frame["x"] % 3
"""


@pytest.mark.parametrize(("limit", "code"), [(0.4, 1), (0.5, 0), (-1, 2), ("nan", 2)])
def test_the_gate_on_a_model_with_half_a_bit(run, limit, code):
    found, printed, error = run("audit", "canonical6", "--json", "--fail-above", limit)
    assert found == code
    assert ("is at least 0.500000 bits, above 0.4" in error) == (code == 1)
    assert code == 2 or json.loads(printed)["non_exempt"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("people", "gate", "code"),
    [
        # Uni is 1 - h(0.3) = 0.119 bits, and the gap is -0.4.
        (1, "--fail-above 0.05", 3),
        (100, "--fail-above 0.05", 1),
        (100, "--fail-above 0.2", 0),
        (1, "--fail-gap 0.05", 3),
        (100, "--fail-gap 0.3", 1),
        (100, "--fail-gap 0.4", 3),
        (100, "--fail-gap 0.5", 0),
        (100, "--fail-gap 0.4 --fail-above 0.05", 1),
        (100, "--fail-gap 0.4 --fail-above 0.2", 3),
        (100, "--critical copy --fail-above 0.2", 3),
        (100, "--critical copy --fail-gap 0.9", 3),
    ],
)
def test_a_table_passes_only_if_its_intervals_are_inside(run, tmp_path, people, gate, code):
    rows = [("F", 0, 7), ("F", 1, 3), ("M", 0, 3), ("M", 1, 7)]
    table = tmp_path / "table.csv"
    table.write_text("z,copy,y,n\n" + "".join(f"{z},{z},{y},{n * people}\n" for z, y, n in rows))
    roles = ["--protected", "z", "--output", "y", "--critical", "", "--counts", "n"]
    assert run("audit-data", table, *roles, "--favourable", 1, *gate.split())[0] == code


@pytest.mark.parametrize("error", [SystemExit(0), SystemExit(1), EOFError(), KeyError()])
def test_a_crash_is_neither_a_pass_nor_a_finding(run, monkeypatch, error):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr(api, "audit", crash)
    code, _, said = run("audit", "canonical1", "--fail-gap", 0.5)
    assert (code, type(error).__name__ in said) == (4, True)


def test_a_closed_pipe_loses_no_page_and_changes_no_code(run, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, redirect_stdout(pipe):
        code, *_ = run("audit", "canonical1", "--fail-gap", 0.5, "--html", tmp_path / "page.html")
    assert code == 0
    assert "</html>" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
def test_ctrl_c_stops_the_workers_and_leaves_nothing(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    start = "from causalexempt.cli import main; main()"
    # So many distinct rows make a large batch for each worker, after a small trial.
    (tmp_path / "t.csv").write_text("z,x\n" + "".join(f"{x % 2},{x}\n" for x in range(10_000)))
    options = ["audit-model", "slow.py", "t.csv", "--protected", "z", "--critical", ""]
    options += ["--jobs", "2", "--html", "page.html"]
    with subprocess.Popen(
        [sys.executable, "-c", start, *options],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as audit:
        while len(list(tmp_path.glob("started *"))) < 2 and audit.poll() is None:
            time.sleep(0.1)
        os.killpg(audit.pid, signal.SIGINT)
        # The pipe closes only once every worker has gone too.
        error = audit.communicate(timeout=120)[1]
    assert (audit.returncode, error.strip()) == (130, b"")
    left = {path.name.split()[0] for path in tmp_path.iterdir()}
    assert left == {"slow.py", "t.csv", "started"}


@pytest.mark.parametrize("module", ["typer", "pandas"])
def test_ctrl_c_during_an_import_that_hides_it(module):
    code = f"""
import signal, sys
class Interrupted:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed") from None
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupted())
from causalexempt.cli import main; main()"""
    arguments = ["audit-data", "t.csv", "--protected", "z", "--output", "y", "--critical", ""]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")

"""Exit codes for pipelines: 1 for bias above the limit, 2 for bad input, 130 for Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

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


@pytest.mark.parametrize(("people", "code"), [(1, 0), (100, 1)])
def test_the_gate_on_a_table_goes_by_the_lower_end(run, tmp_path, people, code):
    rows = [("F", 0, 7), ("F", 1, 3), ("M", 0, 3), ("M", 1, 7)]
    table = tmp_path / "table.csv"
    table.write_text("z,y,n\n" + "".join(f"{z},{y},{n * people}\n" for z, y, n in rows))
    roles = ["--protected", "z", "--output", "y", "--critical", "", "--counts", "n"]
    assert run("audit-data", table, *roles, "--fail-above", 0.05)[0] == code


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

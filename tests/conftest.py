import gc
import os
import sys
from pathlib import Path

import pytest

from causalexempt.cli import main

os.environ["MPLBACKEND"] = "agg"
# As the command does, since the collector is slow once torch is loaded.
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def public():
    """The folder of public tables."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent")
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["causalexempt", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return command

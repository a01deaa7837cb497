import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def public():
    """The folder of public tables."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is absent")
    return folder

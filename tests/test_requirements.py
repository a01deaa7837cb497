"""What `pip install .` may resolve works. `make newest` runs this on the newest of everything."""

import importlib
import pkgutil
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import causalexempt as ce

#: The newest torch on which `make newest` has passed.
NEWEST_TRIED = Version("2.15")


def test_no_untried_torch_can_be_installed():
    """Pyro reads torch's inner names on import, so any minor release of torch may break it."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    allowed = {need.name: need.specifier for need in map(Requirement, project["dependencies"])}
    major, minor = NEWEST_TRIED.release
    later = [f"{major}.{minor + step}.0" for step in range(1, 50)] + [f"{major + 1}.0.0"]
    assert NEWEST_TRIED in allowed["torch"]
    assert not list(allowed["torch"].filter(later))


def test_every_module_imports_and_a_program_is_audited():
    for module in pkgutil.walk_packages(ce.__path__, "causalexempt."):
        importlib.import_module(module.name)
    example = importlib.import_module("causalexempt.models.canonical2")
    # Canonical example 2 of Dutta et al.
    assert ce.audit(example.scm, critical="coding").non_exempt == pytest.approx(1, abs=1e-6)

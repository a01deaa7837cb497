"""Published and independently solved decompositions."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import causalexempt as ce

CASES = Path(__file__).parents[3] / "shared" / "reference" / "pid_cases.json"
PARTS = ("unique_a", "unique_b", "redundant", "synergy")
# The file has 12 decimals.
ROUNDING = 1e-12


@pytest.fixture(scope="module")
def cases():
    if not CASES.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{CASES} is absent")
    cases = json.loads(CASES.read_text())
    assert cases
    return cases


@pytest.mark.parametrize("solver", ["auto", "newton", "scaling"])
def test_every_part_is_inside_a_narrow_bracket(cases, solver):
    for case in cases:
        result = ce.pid(case["pmf"], solver=solver)
        assert result.converged, case["name"]
        for part in PARTS:
            low, high = result.interval(part)
            assert low - ROUNDING <= case[part] <= high + ROUNDING, (case["name"], part)
            assert high - low <= 1e-6, (case["name"], part)
            assert abs(getattr(result, part) - case[part]) <= 1e-6, (case["name"], part)


def test_unique_information_in_both_directions(cases):
    for case in cases:
        p = np.array(case["pmf"])
        for part, tables in ("unique_a", (p.sum(2), p.sum(1))), ("unique_b", (p.sum(1), p.sum(2))):
            result = ce.unique_information(*tables)
            assert result.lower - ROUNDING <= case[part] <= result.upper + ROUNDING, case["name"]
            assert result.upper - result.lower <= 1e-6, case["name"]

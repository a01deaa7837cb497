"""``max_calls`` and ``time_limit`` are kept, at the cost of wider intervals."""

import re
import time

import numpy as np
import pytest

import causalexempt as ce
from benchmarks import model_worlds
from tests.trained.people import Recorder, audit, audit_of_pay, pay, staff

WORLD = model_worlds.WORLDS["five_groups"]


def limited(model=WORLD.model, **options):
    return ce.audit_model(model, WORLD.table(0), **WORLD.arguments() | options)


@pytest.mark.parametrize("options", [{}, {"confounders": "years", "critical": "test"}])
def test_max_calls_is_never_passed(options):
    untouched = Recorder(WORLD.model)
    with pytest.raises(ce.CausalExemptError, match="too few for any answer") as refusal:
        limited(untouched, max_calls=100, **options)
    assert not untouched.frames
    least = int(re.search(r"at least ([\d,]+),", str(refusal.value))[1].replace(",", ""))
    widths = []
    for most in (least, 6000, 40_000):
        model = Recorder(WORLD.model)
        found = limited(model, max_calls=most, **options)
        each = found.affected().query("g > 0")
        assert found.calls == len(model.rows) <= most
        assert (
            found.gaps["size"].tolist() == WORLD.table(0)["g"].value_counts()[[1, 2, 3, 4]].tolist()
        )
        counted = each.get("people", 1 + 0 * each["g"]).groupby(each["g"]).sum()
        assert counted.tolist() == pytest.approx(found.gaps["size"].tolist())
        assert "within the limit" in " ".join(found.notes)
        widths.append((found.gaps["unexplained_upper"] - found.gaps["unexplained_lower"]).mean())
    assert widths == sorted(widths, reverse=True)
    truths = [truth["gap"] for truth in model_worlds.truth(WORLD, 200_000).values()]
    assert found.gaps["unexplained"].tolist() == pytest.approx(truths, abs=0.07)


def test_room_to_spare_changes_nothing():
    free = audit_of_pay()
    for limit in ({"max_calls": 10**7}, {"time_limit": 600}):
        found = audit(pay, staff(), **limit)
        assert found.gaps.equals(free.gaps)
        assert (found.non_exempt, found.converged) == (free.non_exempt, True)


def test_a_slow_model_keeps_to_its_time(monkeypatch):
    """On a clock that only the model moves, by a millisecond a row."""
    now = np.zeros(1)
    monkeypatch.setattr(time, "time", now.item)

    def slow(x):
        now[0] += len(x) / 1000
        return WORLD.model(x)

    found = limited(slow, time_limit=8)
    assert 3 < now[0] <= 8
    assert not found.converged
    assert limited(slow, time_limit=1e-9).gaps["unexplained"].notna().any()

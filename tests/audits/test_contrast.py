"""Which decisions the gaps count, and which group each row of a fitted table is in."""

import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import causalexempt as ce
from tests.audits.test_confounded import COIN


def graded(labels):
    def program():
        z = pyro.sample("z", COIN)
        pyro.deterministic("y", z * (1 + (len(labels) - 2) * pyro.sample("luck", COIN)))

    return ce.SCM(program, protected="z", output="y", levels={"y": labels})


@pytest.mark.parametrize("several", [list, pd.Series, lambda own: pd.Series(own).to_numpy(str)])
def test_favourable_decisions_come_in_any_collection(several):
    asked = {"critical": (), "reference": 0, "favourable": several(["b", "c"])}
    assert ce.audit(graded(["a", "b", "c"]), **asked).gaps.gap.tolist() == [1]
    table = pd.DataFrame({"z": [0, 0, 1, 1] * 20, "y": list("aabc") * 20})
    assert ce.audit_data(table, protected="z", output="y", **asked).gaps.gap.tolist() == [1]


def test_the_later_decision_is_counted_whatever_it_reads_like():
    levels = ["hired", "rejected"]
    table = pd.DataFrame({"z": [0, 0, 1] * 20, "y": ["hired", "rejected", "rejected"] * 20})
    calls = [
        lambda **more: ce.audit(graded(levels), critical=(), **more),
        lambda **more: ce.proxies(graded(levels), critical=(), **more),
        lambda **more: ce.sensitivity(graded(levels), critical=(), stability=[1], **more),
        lambda **more: ce.audit_data(table, protected="z", output="y", critical=(), **more),
    ]
    for call in calls:
        assert "y = rejected" in " ".join(str(call()).split())
        assert "y = hired" in " ".join(str(call(favourable="hired")).split())


def test_a_group_keeps_its_rows_though_the_program_rounds_its_value_otherwise():
    def program():
        rate = pyro.sample("rate", dist.Beta(torch.ones(2), torch.ones(2)).to_event(1))
        with pyro.plate("people", 100):
            z = pyro.deterministic("z", 0.1 * (3 * pyro.sample("coin", COIN)), event_dim=0)
            pyro.sample("y", dist.Bernoulli(rate[(z > 0.1).long()]))

    table = pd.DataFrame({"z": [0.0] * 30 + [0.3] * 70, "y": [0, 1] * 50})
    posterior = ce.fit(ce.SCM(program, protected="z", output="y", plate="people"), table)
    found = ce.audit(posterior, critical=(), num_draws=8)
    assert found.reference == pytest.approx(0.3)
    assert found.gaps["size"].tolist() == [30]

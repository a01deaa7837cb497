"""Audits over the latents of given people, whose law is not the model's."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, qmc

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from causalexempt.audits.sampling import search
from causalexempt.information.splits import every_split
from tests import fitted_models as models
from tests.quadrature import h

ADDITIVE, DISCRETE, SHARED = (models.CASES[name][1] for name in ("additive", "discrete", "shared"))


def even_normals(count, dimensions):
    return norm.ppf(qmc.Sobol(dimensions, rng=0).random(count)).T


def additive_people(u1, u2):
    z, p = np.arange(len(u1)) % 2, ADDITIVE
    return pd.DataFrame({"z": z, "x1": p["a"] * z + p["s1"] * u1, "x2": p["b"] * z + p["s2"] * u2})


def test_atypical_continuous_latents_move_the_answer_as_the_closed_form_says(monkeypatch):
    # Only the first two splits have a closed form, and the others take most of the time.
    monkeypatch.setattr(search, "every_split", lambda latents: [*every_split(latents)][:2])
    u1, u2 = even_normals(4096, 2)
    people = additive_people(1.2 + 0.6 * u1, -0.5 + 1.3 * u2)
    result = audit_bits(models.additive().do(ADDITIVE), critical="x1", people=people, splits="all")
    # Shifting and scaling the latents is the same as moving the cut and scaling their effects.
    moved = ADDITIVE | {"s1": 0.6, "s2": 0.7 * 1.3, "cut": models.CUT - 1.2 + 0.5 * 0.7}
    truth = models.additive_splits(**moved)
    assert abs(min(truth) - models.additive_truth(**ADDITIVE)) > 0.05
    assert [row.value for row in result.splits[:2]] == pytest.approx(truth, abs=0.004)
    assert result.non_exempt == pytest.approx(min(truth), abs=0.004)
    assert result.flip_rate == pytest.approx(models.additive_flips(**moved), abs=0.004)
    assert (result.people, result.method) == (4096, "sampled")
    assert "4,096 people" in result.notes[0]


def test_atypical_discrete_latents():
    scm, skilled = models.discrete().do(DISCRETE), DISCRETE | {"skilled": 0.9}
    # With x2 left out, its latent keeps its prior.
    people = pd.DataFrame({"z": 0, "x1": np.arange(1000) < 900}).astype(int)
    result = ce.audit(scm, critical="x1", people=people)
    assert abs(models.discrete_truth(**skilled) - models.discrete_truth(**DISCRETE)) > 0.03
    assert result.non_exempt == pytest.approx(models.discrete_truth(**skilled), abs=0.004)


def test_a_discrete_critical_site_has_the_peoples_rates():
    # Everyone here was referred in the group that gets fewer referrals, so is in both groups.
    people = pd.DataFrame({"z": 0, "x1": np.arange(200) % 2, "x2": 1})
    result = audit_bits(models.discrete().do(DISCRETE), critical="x2", people=people)
    assert result.total == pytest.approx(h(0.4) / 2, abs=0.003)
    assert result.non_exempt == pytest.approx(result.total, abs=0.003)


def test_typical_people_with_a_hidden_latent_give_the_populations_answer():
    z, k, e1, e2 = even_normals(4096, 4)
    z, p = (z > 0).astype(int), SHARED
    x1, x2 = p["a"] * z + p["l1"] * k + p["s"] * e1, p["b"] * z + p["l2"] * k + p["s"] * e2
    people = {"z": z, "x1": x1, "x2": x2}
    result = audit_bits(models.shared().do(p), critical="x1", people=people, tol=0.008)
    assert result.non_exempt == pytest.approx(min(models.shared_ends(**p)), abs=0.008)


@pytest.mark.filterwarnings("ignore:The limit on work")
def test_dependent_latents_keep_their_true_total_and_are_warned_of():
    u1, u2 = even_normals(1024, 2)
    u2 = -0.8 * u1 + 0.6 * u2
    people = additive_people(u1, u2)
    with pytest.warns(ce.CausalExemptWarning, match=r"'u1', 'u2' are not independent.*-0\.80"):
        result = audit_bits(models.additive().do(ADDITIVE), critical="x1", people=people, tol=0.01)
    noise = u1 + 0.7 * u2
    flips = np.mean((noise <= 1) & (noise + 1.8 > 1))
    assert abs(flips - models.additive_flips(**ADDITIVE)) > 0.05
    assert result.total == pytest.approx(flips * h(0.4), abs=1e-3)


def test_each_draw_infers_the_latents_again():
    people = additive_people(*even_normals(512, 2))
    draws = {name: np.full(8, value) for name, value in ADDITIVE.items()}
    draws |= {"b": np.linspace(0.2, 1.4, 8), "s2": np.linspace(0.4, 1.2, 8)}
    posterior = models.posterior_of(models.additive(), **draws)
    result = audit_bits(posterior, critical=(), people=people, tol=0.01)
    effect = (draws["a"] + draws["b"])[:, None]
    base = (people.x1 + people.x2).to_numpy() - effect * people.z.to_numpy()
    flips = ((base <= 1) & (base + effect > 1)).mean(axis=1)
    assert result.draws["flip_rate"].values.ravel() == pytest.approx(flips, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"people": {"z": [0]}, "method": "exact"}, 'method="sampled"'),
        ({"people": pd.DataFrame({"age": [30]})}, "No column of people"),
        ({"people": pd.DataFrame({"z": []})}, "people has 0 rows"),
        ({"people": pd.DataFrame({"z": [0, 0, 0], "x1": [0, 0, 2]})}, "[Rr]ow 2"),
    ],
)
def test_bad_people(options, message):
    with pytest.raises(ce.CausalExemptError, match=message):
        ce.audit(models.discrete().do(DISCRETE), critical="x1", **options)

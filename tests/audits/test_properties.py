"""The exact audit on seeded random SCMs, against brute force and the paper's theorems."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import causalexempt as ce
from causalexempt.audits.api import audit_bits
from tests.random_scms import TableSCM, audited, compiled, random_scm

PARTS = ("visible_exempt", "visible_non_exempt", "masked_exempt", "masked_non_exempt")
SEEDS = range(12)
# Chosen so that most have a best split that is neither none nor all.
INTERIOR = (101, 116, 123, 139, 144, 145)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_field_matches_brute_force(seed):
    truth = random_scm(seed)
    result = audit_bits(compiled(seed), critical="x0", splits="all")
    splits = truth.splits(["x0"])
    assert {row.u_a: row.value for row in result.splits} == pytest.approx(splits, abs=1e-6)
    assert result.non_exempt == pytest.approx(min(splits.values()), abs=1e-6)
    assert result.non_exempt == pytest.approx(splits[result.split.u_a], abs=1e-6)
    assert result.total == pytest.approx(truth.information(["z"], ["y", *truth.latents]), abs=1e-9)
    assert result.visible == pytest.approx(truth.information(["z"], ["y"]), abs=1e-9)
    assert result.visible_non_exempt == pytest.approx(truth.unique(["z"], ["y"], ["x0"]), abs=1e-6)

    cci = path = flips = 0.0
    for world, weight in truth.worlds():
        twins = [
            truth.world(**{root: world[root] for root in truth.latents}, z=z)
            for z in range(len(truth.roots["z"]))
        ]
        flips += weight * any(twin["y"] != world["y"] for twin in twins)
        for twin, share in zip(twins, truth.roots["z"], strict=True):
            cci += weight * share * abs(twin["y"] - world["y"])
            path += (
                weight * share * abs(truth.rule[world["x0"], twin["x1"], twin["x2"]] - world["y"])
            )
    assert (result.cci, result.path_specific, result.flip_rate) == pytest.approx((cci, path, flips))


def test_branch_and_bound_finds_interior_splits():
    interior = 0
    for seed in INTERIOR:
        truth = random_scm(seed, latents=4)
        result, splits = audit_bits(compiled(seed, 4), critical="x0"), truth.splits(["x0"])
        assert result.non_exempt == pytest.approx(min(splits.values()), abs=1e-6)
        interior += result.non_exempt < min(splits[()], splits[tuple(truth.latents)]) - 1e-4
    assert interior >= 2


@pytest.mark.parametrize("seed", SEEDS)
def test_the_six_properties_and_theorem_2(seed):
    truth = random_scm(seed)
    none, two, three = (
        audit_bits(compiled(seed), critical=list(truth.features)[:size]) for size in (0, 2, 3)
    )
    chain = [none, audited(seed), two, three]
    for result in chain:
        assert min(getattr(result, part) for part in PARTS) >= 0
        assert sum(getattr(result, part) for part in PARTS) == pytest.approx(
            result.total, abs=1e-12
        )
        assert result.converged
    unique = truth.unique(["z"], ["y"], ["x0"])
    markov = min(
        truth.information(["z", *u_a], ["y", *set(truth.latents) - set(u_a)], ["x0"])
        for size in range(4)
        for u_a in itertools.combinations(truth.latents, size)
    )
    assert unique - 1e-6 <= chain[1].non_exempt <= markov + 1e-6  # Properties 2 and 3
    assert chain[0].non_exempt == pytest.approx(
        truth.information(["z"], ["y", *truth.latents])
    )  # 4
    for fewer, more in itertools.pairwise(chain):  # Property 5, and Table I for Uni
        assert more.non_exempt <= fewer.non_exempt + 1e-6
        assert more.visible_non_exempt <= fewer.visible_non_exempt + 1e-6
    assert (chain[-1].non_exempt, chain[-1].visible_non_exempt) == (0, 0)  # Property 6


def made_fair(truth):
    """The rule now reads only x1, which z no longer reaches; z still reaches x0."""
    table = np.arange(len(truth.roots["u0"]) * 2).reshape(-1, 2) % 3
    rule = np.broadcast_to(np.array([0, 1, 0])[:, None], (3, 3, 3)).copy()
    return replace(truth, features=truth.features | {"x1": (["u0", "u1"], table)}, rule=rule)


@pytest.mark.parametrize("seed", range(12))
def test_property_1_and_lemmas_1_and_6(seed):
    repaired = made_fair(random_scm(seed))
    for truth, scm in [(random_scm(seed), compiled(seed)), (repaired, repaired.scm())]:
        # Definition 8: given any (x, z), the output has the same law in every other group.
        laws = {}
        for world, weight in truth.worlds():
            seen = tuple(world[name] for name in ("z", *truth.features))
            for z in range(len(truth.roots["z"])):
                twin = truth.world(**{root: world[root] for root in truth.latents}, z=z)
                laws.setdefault(seen, np.zeros((len(truth.roots["z"]), 3)))[z, twin["y"]] += weight
        fair = all(np.allclose(law, law[0]) for law in laws.values())
        assert (ce.cci(scm).value == 0) == (ce.total_bias(scm).value == 0) == fair
    assert fair
    assert audit_bits(scm, critical="x0").non_exempt == 0


@pytest.mark.parametrize("seed", range(12))
def test_lemma_3_masked_bias_is_what_some_function_of_the_latents_exposes(seed):
    truth = random_scm(seed)
    exposed = max(
        truth.information(["z"], ["y"], given)
        for size in range(4)
        for given in itertools.combinations(truth.latents, size)
    )
    masked = audited(seed).masked
    assert masked == pytest.approx(exposed - truth.information(["z"], ["y"]), abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_relabelling_and_reordering_change_nothing(seed):
    truth, rng = random_scm(seed), np.random.default_rng(seed)
    order = {name: rng.permutation(len(p)) for name, p in truth.roots.items()}
    labels = rng.permutation(3)
    relabelled = TableSCM(
        {name: p[order[name]] for name, p in truth.roots.items()},
        {
            name: (parents, np.argsort(labels)[table[np.ix_(*map(order.get, parents))]])
            for name, (parents, table) in truth.features.items()
        },
        7 - truth.rule[np.ix_(labels, labels, labels)],
    )
    before = audited(seed)
    after = audit_bits(relabelled.scm(order=list(truth.roots)[::-1]), critical="x0")
    for part in (*PARTS, "flip_rate"):
        assert getattr(after, part) == pytest.approx(getattr(before, part), abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_ignored_latents_are_summed_out(seed):
    truth = random_scm(seed)
    result = audit_bits(compiled(seed), critical="x0", ignore_latents="u1")
    assert result.latents == ("u0", "u2")
    assert result.total == pytest.approx(truth.information(["z"], ["y", "u0", "u2"]), abs=1e-9)
    expected = min(truth.splits(["x0"], ["u0", "u2"]).values())
    assert result.non_exempt == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_the_other_candidates_match_their_definitions(seed):
    truth = random_scm(seed)
    result = ce.compare_measures(compiled(seed), critical="x0", also_given="x1")
    given = {
        s: truth.information(["z"], ["y"], ["x0", *s]) for s in [(), ("x1",), ("x2",), ("x1", "x2")]
    }
    everything = ["y", *truth.latents]
    assert result.conditional == pytest.approx(given[()], abs=1e-9)
    assert result.conditional >= result.unique - 1e-6
    assert result.conditional_extended == pytest.approx(given["x1",], abs=1e-9)
    assert result.justifiable == pytest.approx(max(given.values()), abs=1e-9)
    assert result.product == pytest.approx(
        given[()] * truth.information(["z"], everything), abs=1e-9
    )
    first, second = (truth.unique(["z"], everything, side) for side in (["x0"], ["x0", "y"]))
    assert result.intersection == pytest.approx(first - second, abs=2e-6)
    bounds = [
        truth.information(["z", *u_a], [name for name in everything if name not in u_a], ["x0"])
        for u_a in truth.splits(["x0"])
    ]
    assert result.upper_bound == pytest.approx(min(bounds), abs=1e-9)
    other = truth.information(["z"], ["y"], ["x1"])
    unique = truth.unique(["z"], ["y"], ["x0"])
    synergy = other - truth.unique(["z"], ["y"], ["x1"])
    combined = result.unique_plus_given, result.conditional_plus_given, result.unique_plus_synergy
    assert combined == pytest.approx(
        (unique + other, given[()] + other, unique + synergy), abs=2e-6
    )
    exempt = ce.compare_measures(compiled(seed), critical=list(truth.features), also_given="u0")
    assert (exempt.unique, exempt.conditional, exempt.conditional_extended) == (0, 0, 0)

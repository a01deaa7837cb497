"""What depends on what, found by changing one thing at a time and watching the values.

The trace says which sites a mechanism reads. Probes add what it cannot show: the components of a
vector, and edges that pass through Python or NumPy.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from causalexempt.scm.structure.structural import StructuralModel
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.precision import ROUNDING
from causalexempt.scm.values.sites import Latent, Values, noise_rows


def random_noise(structure: StructuralModel, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent noise for ``count`` people."""
    return rng.standard_normal((structure.noise_size, count))


def probe_noise(structure: StructuralModel, seed: int) -> np.ndarray:
    """Noise for a small sample in which people from the tails are over-represented."""
    rng = np.random.default_rng(seed)
    count = 512 if structure.vectorised else max(96, structure.plate_size)
    noise = random_noise(structure, count, rng)
    return np.clip(np.where(rng.random(noise.shape) < 0.2, 2.5 * noise, noise), -4, 4)


def differs(first: np.ndarray, second: np.ndarray, error: float = ROUNDING) -> np.ndarray:
    """For each column, whether anyone's values differ by more than this share of the largest."""
    size = np.abs(first, where=np.isfinite(first), out=np.zeros(first.shape)).max(axis=0, initial=0)
    return ~np.isclose(first, second, 0, error * size, equal_nan=True).all(axis=0)


def edges_seen(structure: StructuralModel) -> Iterator[tuple[str, str]]:
    """Each site, with those whose mechanism changes when it alone does."""
    noise = probe_noise(structure, seed=0)
    held = {n: np.nan_to_num(v) for n, v in structure.run(noise, {}, structure.sites).items()}
    before = fingerprints(structure, noise, held, structure.sites)
    for parent, site in structure.sites.items():
        for other in _other_values(held[parent], site.levels):
            after = fingerprints(structure, noise, held | {parent: other}, structure.sites)
            yield from ((parent, child) for child in _changed(before, after) - {parent})


def moved_by(
    structure: StructuralModel,
    latents: Sequence[Latent],
    noise: np.ndarray,
    do: Values,
    sites: Collection[str],
) -> dict[Latent, set[str]]:
    """For each latent, the sites whose mechanism changes when it alone is drawn afresh."""
    before, moved = fingerprints(structure, noise, do, sites), {}
    for latent in latents:
        changed, rows = noise.copy(), noise_rows([latent])
        changed[rows] = np.roll(noise[rows], 1, axis=1)
        moved[latent] = _changed(before, fingerprints(structure, changed, do, sites))
    return moved


def fingerprints(
    structure: StructuralModel, noise: np.ndarray, held: Values, sites: Collection[str]
) -> Values:
    """Numbers that change with each site's mechanism, when some sites are held."""
    try:
        found = structure.ask(noise, held, [(name, "fingerprint") for name in sites])
    except InvalidWorldError:
        # The held values are a combination that the program never meets, and it rejects them.
        return {}
    return {name: value for (name, _), value in found.items() if not np.isnan(value).all()}


def _changed(before: Values, after: Values) -> set[str]:
    return {n for n in after.keys() & before.keys() if differs(before[n], after[n]).any()}


def _other_values(values: np.ndarray, levels: int | None) -> Iterator[np.ndarray]:
    """Give each person another value that the site takes, rare ones as often as common ones."""
    seen, own = np.unique(values, axis=0, return_inverse=True)
    shift = np.random.default_rng(0).integers(1, max(len(seen), 2), len(values))
    yield seen[(own.ravel() + shift) % len(seen)]
    if levels and values.shape[1] == 1 and len(seen) < levels:
        yield np.resize(np.setdiff1d(np.arange(levels), seen), values.shape).astype(float)

"""The same model, with continuous noise rotated so that only some of it reaches the critical sites.

All noise is standard normal, so its coordinates in any orthonormal basis are independent, and
identify it. That makes them a pair of functions for the paper's equation 12.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, unused_name
from causalexempt.scm.roles.model import Groups, Model
from causalexempt.scm.roles.twins import group_shares
from causalexempt.scm.roles.variants import Variant
from causalexempt.scm.structure.equations import STEP
from causalexempt.scm.structure.structural import (
    Mechanism,
    StructuralModel,
    as_tensors,
    random_noise,
)
from causalexempt.scm.values.sites import Latent, Values, noise_rows

# A limit on work.
_MAX_ROTATED = 32
# Each round of the search for a crossing tries so many points. 16 ** -11 is 6e-14, so a difference
# of crossings over a nudge of STEP is good to 1e-9.
_POINTS = 16
_ROUNDS = 11
# A direction with less than this share of the strongest one's weight is that error alone.
_NEGLIGIBLE = 1e-7


def rotated(
    model: Model, critical: Sequence[str], kept: Collection[str]
) -> tuple[Model, dict[str, list[str]]] | None:
    """The model with two new latents: the directions that reach ``critical``, and the others.

    Each comes with its directions, written out. Sites with a latent named in ``kept`` stay as they
    are. It is None if all directions reach the critical sites, or none does.
    """
    kept = {*kept, *(latent.name for latent in model.protected_latents)}
    fixed = {latent.site for latent in model.structure.latents if latent.name in kept}
    latents = [
        latent
        for latent in model.structure.reached(model.latents, critical)
        if latent.site not in fixed and not model.sites[latent.site].discrete
    ]
    if len(latents) < 2:
        return None
    if len(latents) > _MAX_ROTATED:
        raise CausalExemptError(
            f'splits="functions" rotates up to {_MAX_ROTATED} continuous latents behind the '
            f'critical sites, and this model has {len(latents)}. Use splits="best".'
        )
    variant = Variant(model, 'splits="functions"')
    parameter = unused_name("rotation", variant.mechanisms)
    directions = _Directions(
        model.structure, group_shares(model, [0]), critical, latents, parameter
    )
    axes, weights = directions.principal({})
    rank = int((weights > _NEGLIGIBLE * weights[0]).sum())
    if rank in (0, len(latents)):
        return None

    basis = directions.basis(axes, rank, {})
    variant.mechanisms[parameter] = Mechanism(parameter, (), (), tuple)
    names = [latent.name for latent in latents]
    written = [_formula(axis, names) for axis in basis[parameter].T]
    sources = {
        variant.add_noise(owner, 1, len(formulas)): formulas
        for owner, formulas in [("critical sites", written[:rank]), ("the rest", written[rank:])]
    }
    for name in dict.fromkeys(latent.site for latent in latents):
        places = [place for place, latent in enumerate(latents) if latent.site == name]
        variant.drive(name, tuple(sources), partial(_unrotate, places), (parameter,))
    built = variant.built(as_tensors(basis))
    # The directions are solved for, so what they leak into a critical site is the solver's error.
    rounding = {**built.rounding, **{name: built.rounding[name].solved() for name in critical}}
    return replace(built, rounding=rounding, derived=partial(directions.basis, axes, rank)), sources


@dataclass(frozen=True)
class _Directions:
    """Finds the directions in which some latents move the critical sites, for any parameters."""

    structure: StructuralModel
    groups: Groups
    critical: Sequence[str]
    latents: Sequence[Latent]
    #: That of the parameter which holds the basis.
    name: str

    def basis(self, guide: np.ndarray, rank: int, theta: Values) -> Values:
        """Orthonormal columns, whose first ``rank`` span the directions.

        They follow those of ``guide``, so that nearby parameters give a person similar noise.
        """
        spanning = self.principal(theta)[0][:, :rank]
        projected = spanning @ spanning.T @ guide[:, :rank]
        basis, triangle = np.linalg.qr(np.hstack([projected, guide[:, rank:]]))
        return {self.name: basis * np.copysign(1, triangle.diagonal())}

    def principal(self, theta: Values) -> tuple[np.ndarray, np.ndarray]:
        """The principal axes, as columns, of the normals to the critical columns' level sets.

        A person's noise moves along a line until a column crosses a level. How far the crossing
        shifts when a latent is nudged gives the normal. Unlike a gradient, it sees thresholds.
        """
        structure = self.structure
        rows = noise_rows(self.latents)
        person = np.arange(64 + 8 * len(rows))
        rng = np.random.default_rng(0)
        start = random_noise(structure, len(person), rng)
        line = np.zeros_like(start)
        line[rows] = rng.standard_normal(start[rows].shape) - start[rows]
        nudges = STEP * np.eye(len(start))[:, rows, None, None]
        # The axes are (row, nudge, point, person).
        starts = start[:, None, None] + np.hstack([nudges, -nudges])
        do = self.groups.assign(rng.integers(len(self.groups), size=len(person)))

        def column(times: np.ndarray) -> np.ndarray:
            values = structure.run(starts + times * line[:, None, None], do, self.critical, theta)
            columns = np.concatenate([*values.values()], -1)
            return columns[..., person, person % columns.shape[-1]]

        ends = column(np.array([[0.0], [1.0]]))
        level = (ends.min((0, 1)) + ends.max((0, 1))) / 2
        side, other = np.split(ends > level, 2, axis=1)
        times = np.zeros(side.shape)
        for step in 1.0 / _POINTS ** np.arange(1, _ROUNDS + 1):
            tried = times + step * np.arange(1, _POINTS + 1)[:, None]
            times += step * ((column(tried) > level) != side).argmax(1, keepdims=True)
        normals = np.subtract(*np.split(times[:, 0], 2)) * (side != other).all((0, 1))
        normals /= np.linalg.norm(normals, axis=0).clip(1e-300)
        return np.linalg.svd(normals, full_matrices=False)[:2]


def _unrotate(places: list[int], reaching: Tensor, others: Tensor, basis: Tensor) -> Tensor:
    return torch.cat([reaching, others], -1) @ basis[places].T


def _formula(axis: np.ndarray, names: Sequence[str]) -> str:
    """Such as ``0.707 u - 0.707 v``. Its sign is moot, so the first weight is positive."""
    weights = axis.round(3)
    weights *= np.sign(weights[weights != 0][0])
    terms = (f"{weight:g} {name}" for weight, name in zip(weights, names, strict=True) if weight)
    return " + ".join(terms).replace("+ -", "- ")

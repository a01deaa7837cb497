"""``ce.fit``: from a program with priors and a table to draws of the parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from causalexempt.errors import CausalExemptError, as_names, check_known, check_whole, quoted, warn
from causalexempt.inference.containers import mcmc_diagnostics
from causalexempt.inference.likelihood.density import Density
from causalexempt.inference.likelihood.factors import factorise
from causalexempt.inference.likelihood.integrals import Layout
from causalexempt.inference.likelihood.priors import Prior
from causalexempt.inference.mode import Whitening, climb, find_mode
from causalexempt.inference.observations import Observations, read_observations
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.record import Record
from causalexempt.inference.requirements import check_columns, reading_notes
from causalexempt.inference.sampling import Draws, SplitHMC, nuts
from causalexempt.inference.start import check_gradient, feasible_start
from causalexempt.inference.variational import svi
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import SCM, Names, model_of
from causalexempt.scm.isolation import borrowed_generators
from causalexempt.scm.model import Model
from causalexempt.scm.program import guarded

METHODS = ("auto", "nuts", "svi")
MAX_PARAMETERS = 2000
MAX_POINTS = 2**24
_MAX_LOOPED_RUNS = 256
_DRAWS = 500
# In nats. An error that varies by this much moves a mean by at most as many standard deviations.
_AIM, _TOLERATED = 0.03, 0.1


def fit(
    scm: SCM,
    data: Any,
    *,
    method: str = "auto",
    counts: str | None = None,
    latent: Names = (),
    seed: int = 0,
) -> Posterior:
    """Fit an SCM's parameters to a table, with each person's latents integrated out.

    Parameters
    ----------
    scm
        Its parameters are the sites named in ``parameters=`` and those outside ``plate``.
    data
        A frame with a column for each observed site. Cells may be missing.
    method
        ``"auto"`` is Hamiltonian Monte Carlo tuned at the posterior's peak, and then NUTS if that
        does not converge. ``"nuts"`` and ``"svi"`` are Pyro's.
    counts
        A column that says how many people each row stands for.
    latent
        Sites that are unobserved by design, though they look as if they should be columns.
    """
    model, latent = model_of(scm), as_names(latent, "latent")
    check_known(latent, list(model.sites), kind="site", argument="latent")
    if not model.free_parameters:
        raise CausalExemptError(
            "This SCM has no parameters to fit. Give each a prior with pyro.sample (a pyro.param "
            "is a constant here), and name them with parameters=, or name the plate of people "
            "with plate=."
        )
    observations = read_observations(model, data, counts)
    if both := [name for name in latent if name in observations.values]:
        raise CausalExemptError(
            f"latent: the data has a column {both[0]!r}. Drop one or the other."
        )
    check_columns(model, observations, latent)
    return Posterior(fit_model(model, observations, method, seed), model)


def fit_model(model: Model, observations: Observations, method: str, seed: int) -> Record:
    check_known([method], METHODS, kind="method", argument="method")
    rng = np.random.default_rng(seed := check_whole(seed, "seed"))
    nobody = observations.counts[:, None] == 0
    values = {name: np.where(nobody, np.nan, cells) for name, cells in observations.values.items()}
    factors = factorise(model, values)
    free = set(model.free_parameters)
    # A factor that no parameter moves cannot change the fit, and needs no density.
    factors = [
        cases for cases in factors if not cases.factor.fault or cases.factor.parameters & free
    ]
    if fault := next((cases.factor.fault for cases in factors if cases.factor.fault), None):
        raise CausalExemptError(fault)
    notes = reading_notes(model, observations, factors)
    with guarded(), borrowed_generators(int(rng.integers(2**32))):
        prior, layouts = Prior(model), [Layout(model, cases, values, 0) for cases in factors]
        _check_size(model, prior, layouts)
        start = feasible_start(prior, layouts, rng)
        layouts = [layout for layout in layouts if layout.cases.factor.parameters & free]
        density = Density(prior, layouts, observations.counts, start)
        check_gradient(density, start, rng)
        frame, rivals = _peak(density, start, rng)
        for _ in range(2):
            draws, diagnostics, name = _draw(density, frame, method, rng)
            error, rough, refined = _refine(density, frame, rng.choice(draws.pooled, 8))
            if error <= _TOLERATED or not refined:
                break
            frame = find_mode(density, frame)
        parameters = _constrained(density, draws)
    problems = [*diagnostics.problems, *rivals]
    if error > _TOLERATED:
        problems.append(
            f"The integral over what is hidden behind {quoted(rough)} is inexact: its error varies "
            f"by {error:.2g} nats over the draws. Use fewer latents for each person, smoother "
            "mechanisms, or priors that keep noise scales away from 0."
        )
    for problem in problems:
        warn(problem)
    diagnostics = replace(diagnostics, integration_error=error, problems=tuple(problems))
    return Record(parameters, draws.statistics, observations, diagnostics, name, seed, notes)


def _points(layouts: Sequence[Layout]) -> int:
    return sum(layout.width * len(layout.cases.table) for layout in layouts)


def _runs(layouts: Sequence[Layout]) -> int:
    """How many times one gradient runs a program that cannot be vectorised."""
    return sum(
        layout.width * -(-len(layout.cases.table) // layout.model.program.seats)
        for layout in layouts
        if not layout.model.program.vectorised
    )


def _check_size(model: Model, prior: Prior, layouts: Sequence[Layout]) -> None:
    if prior.size > MAX_PARAMETERS:
        raise CausalExemptError(
            f"The model has {prior.size:,} numbers to fit, and the limit is {MAX_PARAMETERS:,}. "
            "Put what each person has inside the plate of people, and merge rare levels."
        )
    if _runs(layouts) > _MAX_LOOPED_RUNS:
        raise CausalExemptError(
            f"The program cannot be vectorised, so each step of the fit would run it "
            f"{_runs(layouts):,} times, and the limit is {_MAX_LOOPED_RUNS}. Replace Python `if`, "
            ".item() and NumPy on sites with torch.where, indexing and torch.stack."
        )
    if _points(layouts) > MAX_POINTS:
        raise CausalExemptError(
            f"Each step of the fit would evaluate {_points(layouts):,} combinations of a row and "
            f"its latents, and the limit is {MAX_POINTS:,}. Fit a random sample of the rows, or "
            "use fewer latents for each person."
        )


def _peak(
    density: Density, start: np.ndarray, rng: np.random.Generator
) -> tuple[Whitening, list[str]]:
    """The highest peak found from several starts, with the quadrature made accurate around it."""
    size = len(start)

    def settled(frame: Whitening) -> Whitening:
        while True:
            frame = find_mode(density, frame)
            if not _refine(density, frame, frame.point(rng.standard_normal((6, size))))[2]:
                return frame

    frame, rivals = settled(Whitening(start, np.eye(size))), list[str]()
    # Only a mixture over hidden variables is likely to have several peaks.
    for _ in range(2 * any(layout.width > 1 for layout in density.terms)):
        height = density(frame.centre)[0]
        elsewhere = Whitening(start + rng.standard_normal(size) / 2, frame.root)
        point, value = climb(density, elsewhere, steps=80)
        if value > height + 1:
            frame, rivals = settled(Whitening(point, frame.root)), []
        # A peak of just the same height is a mirror image, such as a latent's other sign.
        elif 0.05 < abs(value - height) < 3 and np.linalg.norm(frame.white(point)) > 10 + size**0.5:
            ridge = (point + frame.centre) / 2
            density.centre(ridge)
            if density(ridge)[0] < height - 10:
                rivals = [
                    "The posterior has a second peak of about the same height, which the draws "
                    "leave out. Rule one of them out in the priors, as by fixing a latent's sign."
                ]
        density.centre(frame.centre)
    return frame, rivals


def _refine(
    density: Density, frame: Whitening, points: np.ndarray
) -> tuple[float, list[str], bool]:
    """Measure the quadrature's error over ``points``, and raise its order where that helps.

    Returns the error before any change, the sites of the worst factor, and whether one was made.
    """
    points = np.array([point for point in points if np.isfinite(density(point)[0])])
    layouts, errors, refined = list(density.terms), {}, False
    for index, layout in enumerate(layouts):
        if len(points) < 2 or (finer := layout.finer()) is None:
            continue
        finest = finer.finer()
        reference = finest if finest and layout.dimensions < 3 else finer
        errors[layout] = density.error(layout, reference, points)
        trial = [*layouts[:index], finer, *layouts[index + 1 :]]
        affordable = _points(trial) <= MAX_POINTS // 4 and _runs(trial) <= _MAX_LOOPED_RUNS
        if errors[layout] > _AIM and finest and affordable:
            layouts[index], refined = finer, True
    density.use(layouts, frame.centre)
    worst = max(errors, key=errors.__getitem__, default=None)
    total = float(np.linalg.norm(list(errors.values())))
    return total, worst.cases.factor.names if worst else [], refined


def _draw(
    density: Density, frame: Whitening, method: str, rng: np.random.Generator
) -> tuple[Draws, Diagnostics, str]:
    def judged(draws: Draws, name: str) -> tuple[Draws, Diagnostics, str]:
        diverging = draws.statistics["diverging"]
        return draws, mcmc_diagnostics(_constrained(density, draws), diverging), name

    if method == "svi":
        return *svi(density, frame, rng, _DRAWS), "svi"
    if method == "auto":
        chains = SplitHMC(density, frame, rng)
        chains.warm_up()
        for length in (1, 2, 4):
            found = judged(chains.extend(length * _DRAWS), "hmc")
            if found[1].converged:
                return found
            if found[1].divergences or (found[1].r_hat or np.inf) > 1.1:
                break
        frame = chains.frame
    return judged(nuts(density, frame, rng, 2 * _DRAWS), "nuts")


def _constrained(density: Density, draws: Draws) -> dict[str, np.ndarray]:
    flat = torch.stack([density.flat(point) for point in draws.pooled])
    shapes = density.prior.shapes
    parts = flat.split([shape.numel() for shape in shapes.values()], dim=1)
    return {
        name: part.numpy().reshape(*draws.points.shape[:2], *shapes[name]).copy()
        for name, part in zip(shapes, parts, strict=True)
    }

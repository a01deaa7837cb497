"""Learn a program's sites by running it, and check that it describes independent people."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.handler import Call, Source, execute
from causalexempt.scm.isolation import borrowed_generators
from causalexempt.scm.precision import Float64
from causalexempt.scm.program import STRAY_RANDOMNESS, Program, guarded
from causalexempt.scm.sites import Latent, Site, component_names

# A program that vmap cannot run may branch, so it is run this often to meet its sites.
_BRANCH_RUNS = 128
_MAX_SITE_SIZE = 10_000
_MAX_LEVELS = 5_000


def discover(source: Source) -> tuple[Program, bool]:
    """Return the runnable program, and whether it computes with any number rounded to float32."""
    survey = _Survey(source)
    survey.run()
    if source.plate is not None and not survey.sites:
        check_known([source.plate], survey.plates(), kind="plate", argument="plate")
    if not _vmap_agrees(program := survey.program(vectorised=True)):
        for _ in range(_BRANCH_RUNS // program.seats):
            survey.run()
        program = survey.program(vectorised=False)
    if (name := _first_unsteady_site(program)) is None:
        return program, survey.mode.met_rounded
    if (tried := source.seat_axis.get(name, 0)) < 2 and not program.sites[name].latents:
        # Another axis that happens to be as long as the plate may have been taken for people.
        with suppress(CausalExemptError):
            return discover(replace(source, seat_axis={**source.seat_axis, name: tried + 1}))
    raise CausalExemptError(
        f"Site {name!r} depends on the other people in the plate, or on a person's place in it, as "
        "a mean, a rank or a column of data would. Make it a function of the same person's sites, "
        "with a sample site for each covariate."
    )


def draw_parameters(program: Program, seed: int) -> Program:
    """The same program with its parameters drawn from their prior."""
    drawn: dict[str, Tensor] = {}
    normal = torch.zeros((program.seats, program.noise_size), dtype=torch.float64)

    def draw(name: str, fn: Any) -> Tensor:
        return drawn.setdefault(name, program.source.fixed.get(name, fn.sample()))

    with guarded(), borrowed_generators(seed % 2**32), Float64() as mode:
        execute(program.source, mode, lambda call: program.value(call, normal, {}), draw)
    return replace(program, parameters=drawn)


def random_noise(program: Program, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent noise for ``count`` people."""
    return rng.standard_normal((program.noise_size, count))


def differs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each person, whether two values differ by more than float64's rounding."""
    return ~np.isclose(first, second, rtol=1e-11, atol=1e-14, equal_nan=True).all(axis=-1)


class _Survey:
    """Runs the program on fresh noise, and notes each site the first time it turns up."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.sites: dict[str, Site] = {}
        self.parameters: dict[str, Tensor] = {}
        self.seats, self.rows = 1, 0
        self.mode = Float64()
        self.rng = np.random.default_rng(0)

    def run(self) -> None:
        with guarded(), borrowed_generators(seed=0), self.mode:
            execute(self.source, self.mode, self.visit, self.parameter)

    def program(self, vectorised: bool) -> Program:
        return Program(self.source, dict(self.sites), self.seats, self.parameters, vectorised)

    def plates(self) -> list[str]:
        survey = _Survey(replace(self.source, plate=None))
        survey.run()
        return list(dict.fromkeys(name for site in survey.sites.values() for name in site.plates))

    def parameter(self, name: str, fn: Any) -> Tensor:
        if name in self.source.fixed:
            self.parameters[name] = self.source.fixed[name]
        elif name not in self.parameters:
            self.parameters[name] = _moderate_value(fn)
        return self.parameters[name]

    def visit(self, call: Call) -> Tensor:
        law, self.seats = call.law, call.seats
        value = law.draw(torch.from_numpy(self.rng.standard_normal((*law.components, law.width))))
        site = self._describe(call, value)
        known = self.sites.setdefault(call.name, site)
        if known is site:
            self.rows = max(self.rows, site.rows.stop)
        elif known.shape != site.shape or (
            site.latents and len(site.latents) != len(known.latents)
        ):
            raise CausalExemptError(
                f"Site {call.name!r} changes its shape, or whether it is random, from one person "
                "to the next. Give it one form, and branch on its arguments instead."
            )
        else:
            self.sites[call.name] = replace(
                known,
                dtype=torch.promote_types(known.dtype, site.dtype),
                discrete=known.discrete and site.discrete,
                finite=known.finite and (site.finite or not site.latents),
                nominal=known.nominal or site.nominal,
                explainable=known.explainable and site.explainable,
                levels=max(known.levels or 0, site.levels or 0) or None,
            )
        if call.name in self.source.fixed:
            flat = self.source.fixed[call.name].reshape(1, -1).expand(call.seats, -1)
            return call.unflatten(flat, value.shape).to(value.dtype, copy=True)
        return value

    def _describe(self, call: Call, value: Tensor) -> Site:
        law = call.law
        shape = tuple(size for size in call.one_person(value.shape) if size != 1)
        if np.prod(shape) > _MAX_SITE_SIZE:
            hint = (
                f" If the plate {call.plates[0]!r} holds people, pass plate=."
                if call.plates
                else ""
            )
            raise CausalExemptError(
                f"Site {call.name!r} has {np.prod(shape):,} components for one person, and the "
                f"limit is {_MAX_SITE_SIZE:,}.{hint}"
            )
        if (law.levels or 0) > _MAX_LEVELS:
            raise CausalExemptError(
                f"Site {call.name!r} has {law.levels:,} levels, and the limit is {_MAX_LEVELS:,}. "
                "Merge rare levels."
            )
        components = tuple(size for size in call.one_person(law.components) if size != 1)
        random = law.width and call.name not in self.source.fixed
        latents = tuple(
            Latent(
                name, call.name, range(start := self.rows + index * law.width, start + law.width)
            )
            for index, name in enumerate(component_names(call.name, components) if random else [])
        )
        return Site(
            name=call.name,
            shape=shape,
            dtype=value.dtype if not value.is_floating_point() else torch.float64,
            latents=latents,
            family=type(law.fn).__name__ if law.width else "deterministic",
            discrete=law.discrete or not value.is_floating_point(),
            finite=law.finite,
            nominal=law.nominal,
            explainable=law.explainable and bool(random),
            levels=law.levels,
            cdf_values=law.cdf_values,
            plates=call.plates,
        )


def _moderate_value(fn: Any) -> Tensor:
    """A value to probe with. A draw from a wide prior could saturate every mechanism."""
    draw = fn.sample()
    if fn.support.is_discrete:
        return draw
    to_support = torch.distributions.biject_to(fn.support)
    return to_support(0.1 + 0.3 * torch.rand(to_support.inverse_shape(draw.shape)))


def _vmap_agrees(program: Program) -> bool:
    """Whether vmap can run the program, and gets what plain runs do.

    It may not, if the program catches the exception with which vmap refuses something.
    """
    noise = random_noise(program, max(16, program.seats), np.random.default_rng(0))
    try:
        mapped = program.run(noise, {}, program.sites)
        plain = replace(program, vectorised=False).run(noise, {}, program.sites)
    except CausalExemptError:
        return False
    return not any(differs(mapped[name], plain[name]).any() for name in program.sites)


def _first_unsteady_site(program: Program) -> str | None:
    """A person's values must follow from their own noise, wherever and with whomever they sit."""
    rng, seats = np.random.default_rng(1), program.seats
    noise = random_noise(program, max(2 * seats, 128), rng)
    with borrowed_generators(seed=1):
        first = program.run(noise, {}, program.sites)
    with borrowed_generators(seed=2):
        again = program.run(noise, {}, program.sites)
    for name in program.sites:
        if differs(first[name], again[name]).any():
            raise CausalExemptError(f"Site {name!r} is not repeatable. {STRAY_RANDOMNESS}")
    if seats == 1:
        return None
    # A shuffle hardly moves a mean or a median, so some people also fill a plate on their own.
    alone = np.repeat(np.arange(np.clip(2**17 // seats, 8, 64)), seats)
    order = np.concatenate([alone, rng.permutation(noise.shape[1])])
    moved = program.run(noise[:, order], {}, program.sites)
    return next((n for n in program.sites if differs(first[n][order], moved[n]).any()), None)

"""Learn a program's sites by running it, and check that it describes independent people."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.scm.handler import Call, Source, execute
from causalexempt.scm.isolation import Float64, borrowed_generators
from causalexempt.scm.program import STRAY_RANDOMNESS, Program, guarded
from causalexempt.scm.sites import Latent, Site, component_names

# A program that vmap cannot run may branch, so it is run this often to meet its sites.
_BRANCH_RUNS = 128
_MAX_SITE_SIZE = 10_000


def discover(source: Source) -> tuple[Program, bool]:
    """Return the runnable program, and whether it computes with any float32 numbers."""
    survey = _Survey(source)
    survey.run()
    if source.plate is not None and not survey.sites:
        check_known([source.plate], survey.plates(), kind="plate", argument="plate")
    program = survey.program(vectorised=True)
    noise = uniform_noise(program, max(2 * program.seats, 128), np.random.default_rng(0))
    try:
        program.run(noise[:, :2], {}, ())
    except CausalExemptError:
        for _ in range(_BRANCH_RUNS // program.seats):
            survey.run()
        program = survey.program(vectorised=False)
        noise = uniform_noise(program, noise.shape[1], np.random.default_rng(0))
    _check_people_are_independent(program, noise)
    return program, survey.mode.met_float32


def draw_parameters(program: Program, seed: int) -> Program:
    """The same program with its parameters drawn from their prior."""
    drawn: dict[str, Tensor] = {}
    uniform = torch.full((program.seats, program.noise_size), 0.5, dtype=torch.float64)

    def draw(name: str, fn: Any) -> Tensor:
        return drawn.setdefault(name, program.source.fixed.get(name, fn.sample()))

    with guarded(), borrowed_generators(seed % 2**32), Float64():
        execute(program.source, lambda call: program.value(call, uniform, {}), draw)
    return replace(program, parameters=drawn)


def uniform_noise(program: Program, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent noise for ``count`` people, strictly inside (0, 1)."""
    return np.maximum(rng.random((program.noise_size, count)), 2.0**-54)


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
            execute(self.source, self.visit, self.parameter)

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
        value = law.draw(torch.from_numpy(self.rng.random((*law.components, law.width))))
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
            levels=law.levels,
            plates=call.plates,
        )


def _moderate_value(fn: Any) -> Tensor:
    """A value to probe with. A draw from a wide prior could saturate every mechanism."""
    draw = fn.sample()
    if fn.support.is_discrete:
        return draw
    to_support = torch.distributions.biject_to(fn.support)
    return to_support(0.1 + 0.3 * torch.rand(to_support.inverse_shape(draw.shape)))


def _check_people_are_independent(program: Program, noise: np.ndarray) -> None:
    """A person's values must depend on that person's noise and on nothing else."""
    order = np.random.default_rng(1).permutation(noise.shape[1])
    with borrowed_generators(seed=1):
        first = program.run(noise, {}, program.sites)
    with borrowed_generators(seed=2):
        shuffled = program.run(noise[:, order], {}, program.sites)
    for name in program.sites:
        if not differs(first[name][order], shuffled[name]).any():
            continue
        if program.seats == 1 or differs(first[name], program.run(noise, {}, [name])[name]).any():
            raise CausalExemptError(f"Site {name!r} is not repeatable. {STRAY_RANDOMNESS}")
        raise CausalExemptError(
            f"Site {name!r} depends on the other people in the plate, or on a person's place in "
            "it, as a mean, a rank or a column of data would. Make it a function of the same "
            "person's sites, with a sample site for each covariate."
        )

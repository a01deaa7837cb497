"""Evaluate a program for many people at once: noise and interventions in, values out.

Noise is a matrix of uniforms with a column for each person. Values are float64 arrays with a row
for each person and a column for each component of the site.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.progress import progress
from causalexempt.scm.handler import Call, Source, execute
from causalexempt.scm.isolation import Float64, borrowed_generators, plain_settings
from causalexempt.scm.sites import Site

Values = dict[str, np.ndarray]
# A visitor is made afresh for each execution. It gets the noise (seats, rows), the inputs for the
# same people, and a dictionary in which to leave its outputs, each (seats, n).
Visitor = Callable[[Tensor, Mapping[str, Tensor], dict[Any, Tensor]], Callable[[Call], Tensor]]

_CELLS_PER_CHUNK = 2**22

STRAY_RANDOMNESS = (
    "The program draws random numbers outside a sample site (torch.randn, NumPy, random, or "
    "dropout), so a person has no counterfactual. Draw them with pyro.sample, and call .eval() on "
    "torch modules."
)


class InvalidWorldError(CausalExemptError):
    """The program failed, or gave a site an impossible distribution, for some person."""


@dataclass(frozen=True)
class Program:
    """A source whose sites are known.

    Attributes
    ----------
    seats
        How many people one execution describes: the size of the plate of people, or 1.
    parameters
        A value for each parameter site.
    vectorised
        Whether ``torch.vmap`` can run it. If not, it is called once for each ``seats`` people.
    """

    source: Source
    sites: Mapping[str, Site]
    seats: int
    parameters: Mapping[str, Tensor]
    vectorised: bool

    @property
    def noise_size(self) -> int:
        return max((site.rows.stop for site in self.sites.values()), default=0)

    @property
    def chunk(self) -> int:
        """How many people to evaluate at a time, so that memory stays small."""
        if not self.vectorised:
            return max(256, self.seats)
        cells = self.noise_size + sum(
            site.size + (site.levels or 0) for site in self.sites.values()
        )
        return max(min(_CELLS_PER_CHUNK // cells, 2**16) // self.seats, 1) * self.seats

    def run(self, noise: np.ndarray, do: Mapping[str, np.ndarray], want: Collection[str]) -> Values:
        """Return the values of the sites in ``want``. NaN marks a site that a person lacks."""
        return self.run_with_steps(noise, do, want, ())[0]

    def run_with_steps(
        self,
        noise: np.ndarray,
        do: Mapping[str, np.ndarray],
        want: Collection[str],
        watch: Collection[str],
    ) -> tuple[Values, dict[str, list[np.ndarray]]]:
        """Also return, for each latent of the sites in ``watch``, the CDF values that it met."""

        def visitor(
            uniform: Tensor, forced: Mapping[str, Tensor], out: dict[Any, Tensor]
        ) -> Callable[[Call], Tensor]:
            def visit(call: Call) -> Tensor:
                value = self.value(call, uniform, forced)
                if call.name in want:
                    # A copy, because the program may go on to change the tensor in place.
                    out[call.name] = call.flatten(value).clone()
                if call.name not in forced and call.name not in self.source.fixed:
                    for argument, valid in call.law.checks().items():
                        out["valid", call.name, argument] = valid.expand(call.seats, 1)
                    if call.name in watch:
                        out["steps", call.name] = call.flatten(call.law.steps())
                return value

            return visit

        values = {name: np.empty((noise.shape[1], self.sites[name].size)) for name in want}
        steps: dict[str, list[np.ndarray]] = {}
        for people, out in self.visit(visitor, noise, do):
            for name in want:
                values[name][people] = out.pop(name, np.nan)
            for (kind, name, *argument), array in out.items():
                if kind == "steps":
                    _collect_steps(self.sites[name], array, steps)
                elif (array == 0).any():
                    raise InvalidWorldError(
                        f"Site {name!r} gets an impossible {argument[0]!r} for some people: a "
                        "negative or NaN entry, or one out of range. Check its table or formula."
                    )
        return values, steps

    def value(self, call: Call, uniform: Tensor, forced: Mapping[str, Tensor]) -> Tensor:
        """What the site's mechanism gives on this noise, unless an intervention overrides it."""
        natural = call.law.draw(self.noise_of(call, uniform))
        if call.name in forced:
            flat = forced[call.name]
        elif call.name in self.source.fixed:
            flat = self.source.fixed[call.name].reshape(1, -1).expand(call.seats, -1)
        else:
            return natural
        return call.unflatten(flat, natural.shape).to(self.sites[call.name].dtype, copy=True)

    def noise_of(self, call: Call, uniform: Tensor) -> Tensor:
        site = self.sites.get(call.name)
        if site is None:
            raise CausalExemptError(
                f"Site {call.name!r} exists only in a rare branch of the program. Sample it for "
                "everyone, before the branch."
            )
        if not call.law.width:
            return uniform
        if call.name in self.source.fixed:
            return torch.full((*call.law.components, call.law.width), 0.5)
        return call.noise(uniform[:, site.rows])

    def visit(
        self, visitor: Visitor, noise: np.ndarray, inputs: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[slice, dict[Any, np.ndarray]]]:
        """Run a visitor over everyone, and yield its outputs for a stretch of people at a time."""
        count = noise.shape[1]
        with progress("Running the program", count) as advance:
            for start in range(0, count, self.chunk):
                people = slice(start, min(start + self.chunk, count))
                size = people.stop - start
                out = self._batch(
                    visitor,
                    self._seated(noise[:, people].T),
                    {name: self._seated(array[people]) for name, array in inputs.items()},
                )
                yield people, {key: array[:size] for key, array in out.items()}
                advance(size)

    def _seated(self, array: np.ndarray) -> Tensor:
        """Group people into executions, filling spare seats with copies of the last person."""
        if spare := -len(array) % self.seats:
            array = np.concatenate([array, np.repeat(array[-1:], spare, axis=0)])
        tensor = torch.from_numpy(np.require(array, np.float64, "W"))
        return tensor.reshape(len(array) // self.seats, self.seats, array.shape[1])

    def _batch(
        self, visitor: Visitor, noise: Tensor, inputs: dict[str, Tensor]
    ) -> dict[Any, np.ndarray]:
        def once(uniform: Tensor, given: dict[str, Tensor]) -> dict[Any, Tensor]:
            out: dict[Any, Tensor] = {}
            with Float64() as mode:
                mode.batched = uniform if self.vectorised else None
                execute(self.source, visitor(uniform, given, out), lambda n, _: self.parameters[n])
            return out

        with guarded(), borrowed_generators() as drew:
            if self.vectorised:
                mapped = torch.vmap(once, randomness="same")(noise, inputs)
                out = {key: tensor.flatten(0, 1).numpy() for key, tensor in mapped.items()}
            else:
                runs = [
                    once(uniform, {name: tensor[index] for name, tensor in inputs.items()})
                    for index, uniform in enumerate(noise)
                ]
                out = _stack(runs, self.seats)
            # A random initial value of a pyro.param is drawn on every call, and never used.
            if drew() and not self.source.snapshot:
                raise CausalExemptError(STRAY_RANDOMNESS)
        return out


@contextmanager
def guarded() -> Iterator[None]:
    """Set torch up for a user's program, and report the program's own failures as bad input."""
    try:
        with plain_settings(), torch.no_grad():
            yield
    except (CausalExemptError, Warning):
        raise
    except Exception as error:
        detail = (str(error).splitlines() or [""])[0]
        raise InvalidWorldError(f"The program raised {type(error).__name__}: {detail}") from error


def _stack(runs: list[dict[Any, Tensor]], seats: int) -> dict[Any, np.ndarray]:
    """Join executions that may have taken different branches. NaN fills what one lacks."""
    stacked = {}
    for key in dict.fromkeys(key for run in runs for key in run):
        parts = {index: run[key].numpy() for index, run in enumerate(runs) if key in run}
        array = np.full((len(runs), seats, max(part.shape[1] for part in parts.values())), np.nan)
        for index, part in parts.items():
            array[index, :, : part.shape[1]] = part
        stacked[key] = array.reshape(len(runs) * seats, -1)
    return stacked


def _collect_steps(site: Site, array: np.ndarray, steps: dict[str, list[np.ndarray]]) -> None:
    if array.strides[0] == 0:
        array = array[:1]
    for latent, met in zip(site.latents, np.split(array, len(site.latents), axis=1), strict=True):
        steps.setdefault(latent.name, []).append(np.unique(met))

"""Evaluate a program for many people at once: noise and interventions in, values out.

Noise is a matrix of standard normals with a column for each person. Values are float64 arrays with
a row for each person and a column for each component of the site. NaN in an intervention leaves
that component alone.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.progress import progress
from causalexempt.scm.handler import Call, Enough, Source, execute
from causalexempt.scm.isolation import borrowed_generators, plain_settings
from causalexempt.scm.precision import Float64
from causalexempt.scm.sites import Latent, Site

Values = dict[str, np.ndarray]
# A visitor is made afresh for each execution. It gets the noise (seats, rows), the inputs for the
# same people, and a dictionary in which to leave its outputs, each (seats, n).
Visitor = Callable[[Tensor, Mapping[str, Tensor], dict[Any, Tensor]], Callable[[Call], Tensor]]

_CELLS_PER_CHUNK = 2**22
_SECOND_CHANCES = 5

STRAY_RANDOMNESS = (
    "The program draws random numbers outside a sample site (torch.randn, NumPy, random, or "
    "dropout), so a person has no counterfactual. Draw them with pyro.sample, call .eval() on "
    "torch modules, and set no seed inside the program."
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

    def reached(self, latents: Iterable[Latent], want: Collection[str]) -> list[Latent]:
        """Those latents that are drawn before the last wanted site. The rest cannot change it."""
        order = list(self.sites)
        # A program that branches may meet its sites in any order.
        last = max(map(order.index, want), default=-1) if self.vectorised else len(order)
        return [latent for latent in latents if order.index(latent.site) <= last]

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

        # Drawing a level is dear, and wasted where everyone's is set, as their group's is.
        settled = {
            name
            for name, site in self.sites.items()
            if site.levels and site.latents and site.size == 1
            if name in do and not np.isnan(do[name]).any()
        }

        def visitor(
            normal: Tensor, forced: Mapping[str, Tensor], out: dict[Any, Tensor]
        ) -> Callable[[Call], Tensor]:
            def visit(call: Call) -> Tensor:
                if call.name in settled:
                    value = call.unflatten(forced[call.name], call.law.components)
                    value = value.to(self.sites[call.name].dtype, copy=True)
                else:
                    value = self.value(call, normal, forced)
                if call.name in want:
                    # A copy, because the program may go on to change the tensor in place.
                    out[call.name] = call.flatten(value).clone()
                if call.name not in forced and call.name not in self.source.fixed:
                    for argument, valid in call.law.checks().items():
                        out["valid", call.name, argument] = valid.expand(call.seats, 1)
                    if call.name in watch and call.law.finite:
                        out["steps", call.name] = call.flatten(call.law.steps())
                if call.name in want and all(name in out for name in want):
                    raise Enough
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

    def value(self, call: Call, normal: Tensor, forced: Mapping[str, Tensor]) -> Tensor:
        """What the site's mechanism gives on this noise, unless an intervention overrides it."""
        natural = call.law.draw(self.noise_of(call, normal))
        if call.name in self.source.fixed:
            flat = self.source.fixed[call.name].reshape(1, -1).expand(call.seats, -1)
            natural = self.override(call, natural, flat)
        return self.override(call, natural, forced[call.name]) if call.name in forced else natural

    def override(self, call: Call, natural: Tensor, flat: Tensor) -> Tensor:
        given = call.unflatten(flat, natural.shape)
        return torch.where(given.isnan(), natural, given).to(self.sites[call.name].dtype)

    def noise_of(self, call: Call, normal: Tensor) -> Tensor:
        site = self.sites.get(call.name)
        if site is None:
            raise CausalExemptError(
                f"Site {call.name!r} exists only in a rare branch of the program. Sample it for "
                "everyone, before the branch."
            )
        if not call.law.width:
            return normal
        if call.name in self.source.fixed:
            return torch.zeros(*call.law.components, call.law.width)
        return call.noise(normal[:, site.rows])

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
        out, drew = self._execute(visitor, noise, inputs)
        if drew:
            # Another thread may have drawn meanwhile, as Dask's do, but it will not every time.
            few = slice(1 if self.vectorised else None)
            again = noise[few], {name: tensor[few] for name, tensor in inputs.items()}
            if all(self._execute(visitor, *again)[1] for _ in range(_SECOND_CHANCES)):
                raise CausalExemptError(STRAY_RANDOMNESS)
        return out

    def _execute(
        self, visitor: Visitor, noise: Tensor, inputs: dict[str, Tensor]
    ) -> tuple[dict[Any, np.ndarray], bool]:
        """The visitor's outputs, and whether a global generator was drawn from."""

        def once(normal: Tensor, given: dict[str, Tensor]) -> dict[Any, Tensor]:
            out: dict[Any, Tensor] = {}
            with Float64() as mode:
                mode.batched = normal if self.vectorised else None
                visit = visitor(normal, given, out)
                execute(self.source, mode, visit, lambda name, _: self.parameters[name])
            return out

        with guarded(), borrowed_generators() as drew:
            if self.vectorised:
                mapped = torch.vmap(once, randomness="different")(noise, inputs)
                out = {key: tensor.flatten(0, 1).numpy() for key, tensor in mapped.items()}
            else:
                runs = [
                    once(normal, {name: tensor[index] for name, tensor in inputs.items()})
                    for index, normal in enumerate(noise)
                ]
                out = _stack(runs, self.seats)
            # A random initial value of a pyro.param is drawn on every call, and never used.
            return out, bool(drew() - ({"torch"} if self.source.snapshot else set()))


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
        libraries = tuple(
            str(Path(path).parent) for path in (torch.__file__, pyro.__file__, __file__)
        )
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        where = f" (line {own[-1].lineno} of {Path(own[-1].filename).name})" if own else ""
        message = f"The program raised {type(error).__name__}: {detail}{where}"
        raise InvalidWorldError(message) from error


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
        steps.setdefault(latent.name, []).append(site.cdf_values(met))

"""A model that answers each question by running its whole program again.

It serves programs that cannot be cut into mechanisms, and checks the mechanisms of those that can.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.base import Computed, Coupling
from causalexempt.scm.couplings.families import coupling_of, unwrapped
from causalexempt.scm.programs.handler import Call, Source, StopProgram, execute
from causalexempt.scm.structure.structural import (
    NOTHING,
    Noise,
    Question,
    StructuralModel,
    Tensors,
    answer,
    rows_of,
)
from causalexempt.scm.values.broadcasting import in_plates
from causalexempt.scm.values.precision import Float64

_SECOND_CHANCES = 5

STRAY_RANDOMNESS = (
    "The program draws random numbers outside a sample site (torch.randn, NumPy, random, or "
    "dropout), so a person has no counterfactual. Draw them with pyro.sample, call .eval() on "
    "torch modules, and set no seed inside the program."
)


@dataclass(frozen=True, kw_only=True)
class Interpreter(StructuralModel):
    """A ``StructuralModel`` that runs its program, and not separate mechanisms.

    Attributes
    ----------
    jitter
        Set only to measure rounding errors; see ``Float64``. The answers then also hold the
        difference between the two sides of each comparison that the program makes.
    """

    source: Source
    jitter: int | None = None

    def _evaluate(
        self, noise: Noise, theta: Tensors, do: Tensors, kinds: dict[str, list[str]], checked: bool
    ) -> dict[Question, Tensor]:
        settled = {name for name, value in do.items() if not value.isnan().any()}

        def once(normal: Tensor, *inputs: Tensor) -> dict[Any, Tensor]:
            given = dict(zip((*do, *theta), inputs, strict=True))
            found: dict[Any, Tensor] = {}
            left, mode = set(kinds), Float64(self.source.margins, self.jitter)
            mode.batched = normal if self.vectorised else None

            def person(call: Call) -> Tensor:
                own = kinds.get(call.name, []) + (["checks"] if checked else [])
                own = [kind for kind in own if kind != "checks" or call.name not in do]
                forced = given.get(call.name, NOTHING), call.name in settled
                value, answers = self.site_value(call, normal, *forced, own)
                # Copies, because the program may go on to change a tensor in place.
                found.update({key: tensor.clone() for key, tensor in answers.items()})
                left.discard(call.name)
                if not left:
                    raise StopProgram
                return value.clone()

            execute(self.source, mode, person, lambda call: given[call.name].clone())
            for key, difference in mode.compared.items():
                found[key] = difference.flatten()[:8].expand(self.plate_size, -1)
            return found

        def attempt() -> tuple[dict[Question, Tensor], bool]:
            people = [rows_of(noise, slice(0, self.noise_size)), *do.values()]
            shared = [(value, self.parameters[name].ndim) for name, value in theta.items()]
            with borrowed_generators() as drew:
                found = in_plates(once, people, shared, self.plate_size, self.vectorised)
                # A random initial value of a pyro.param is drawn on every call, and never used.
                return found, bool(drew() - ({"torch"} if self.source.snapshot else set()))

        found, drew = attempt()
        # Another thread may have drawn meanwhile, as Dask's do, but it will not every time.
        if drew and all(attempt()[1] for _ in range(_SECOND_CHANCES)):
            raise CausalExemptError(STRAY_RANDOMNESS)
        return found

    def site_value(
        self,
        call: Call,
        normal: Tensor,
        given: Tensor = NOTHING,
        settled: bool = False,
        kinds: Collection[str] = (),
    ) -> tuple[Tensor, dict[Question, Tensor]]:
        """``answer`` for a site as the program reaches it, from all rows of the noise."""
        if (site := self.sites.get(call.name)) is None:
            raise CausalExemptError(
                f"Site {call.name!r} exists only in a rare branch of the program. Sample it for "
                "everyone, before the branch."
            )
        coupling = coupling_at(call, self.source)
        if call.name in self.fixed:
            flat = self.fixed[call.name].reshape(1, -1)
            coupling = Computed(call.layout.unflatten(flat, coupling.shape))
        return answer(site, call.layout, coupling, normal[:, site.rows], given, settled, kinds)

    def each_prior(self, names: Collection[str], choose: Callable[[str, Any], Tensor]) -> None:
        left, normal = set(names), torch.zeros(self.plate_size, self.noise_size)

        def parameter(call: Call) -> Tensor:
            if call.name not in left:
                return self.parameters[call.name]
            value = choose(call.name, call.fn)
            left.remove(call.name)
            if not left:
                raise StopProgram
            return value

        mode = Float64(self.source.margins)
        execute(self.source, mode, lambda call: self.site_value(call, normal)[0], parameter)


def coupling_at(call: Call, source: Source) -> Coupling:
    if (coupling := coupling_of(call.fn, call.name in source.gumbel)) is None:
        raise CausalExemptError(
            f"Site {call.name!r} uses {type(unwrapped(call.fn)).__name__}, which we cannot split "
            "into noise and an inverse CDF. Give its class a cdf method, or build it from simpler "
            "sample sites and pyro.deterministic."
        )
    return coupling

"""A model that answers each question by running its whole program again.

It serves programs that cannot be cut into mechanisms, and checks the mechanisms of those that can.
"""

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.families import Coupling, coupling_of, unwrapped
from causalexempt.scm.programs.execution import PyroProgram, SampleStatement, StopProgram, execute
from causalexempt.scm.structure.structural import (
    NOTHING,
    Noise,
    StructuralModel,
    Tensors,
    answer,
    rows_of,
)
from causalexempt.scm.values.broadcasting import Loop, Results, in_plates, with_vmap
from causalexempt.scm.values.precision import Float64

# Another thread may draw random numbers during a run, as Dask's do, but not during this many.
_ATTEMPTS = 6
# A limit on work: how many elements of a comparison have their rounding measured.
_COMPARED = 8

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
    loop
        How the plates of a batch are run.
    lengths
        Those of the axes that the program's tensors have.
    jitter
        Set only to measure rounding errors; see ``Float64``. The answers then also hold the
        difference between the two sides of each comparison that the program makes.
    """

    source: PyroProgram
    loop: Loop = with_vmap
    lengths: Collection[int] = ()
    jitter: int | None = None

    def _evaluate(
        self,
        noise: Noise,
        theta: Tensors,
        do: Tensors,
        kinds: dict[str, list[str]],
        checked: bool,
        depth: int = 0,
    ) -> Results:
        # A rule takes a later site from the run before. With no cycle, each run settles one more.
        ahead = self.ahead
        if depth < len(ahead):
            wanted = {name: ["value"] for name in ahead}
            answers = self._evaluate(noise, theta, do, wanted, False, depth + 1)
            ahead = {name: answers[name, "value"] for name in ahead}
        settled = {name for name, value in do.items() if not value.isnan().any()}

        def run_plate(normal: Tensor, *inputs: Tensor) -> Results:
            seen = dict(zip(ahead, inputs, strict=False))
            values = dict(zip((*do, *theta), inputs[len(ahead) :], strict=True))
            results: Results = {}
            pending = set(kinds)
            mode = Float64(self.source.margins, self.jitter)
            if self.vectorised:
                mode.batched = normal

            def person(statement: SampleStatement) -> Tensor:
                name = statement.name
                asked = kinds.get(name, [])
                if checked and name not in do:
                    asked = [*asked, "checks"]
                forced = values.get(name, NOTHING)
                value, answers = self.site_value(
                    statement, normal, seen, forced, name in settled, asked
                )
                # Copies, because the program may go on to change a tensor in place.
                for question in answers:
                    results[question] = answers[question].clone()
                pending.discard(name)
                if not pending:
                    raise StopProgram
                return value.clone()

            execute(self.source, mode, person, lambda statement: values[statement.name].clone())
            for comparison, difference in mode.compared.items():
                results[comparison] = difference.flatten()[:_COMPARED].expand(self.plate_size, -1)
            return results

        people = [rows_of(noise, slice(0, self.noise_size)), *ahead.values(), *do.values()]
        shared = [(value, self.parameters[name].ndim) for name, value in theta.items()]
        for _ in range(_ATTEMPTS):
            with borrowed_generators() as drew:
                results = in_plates(run_plate, people, shared, self.plate_size, self.loop)
                generators = drew()
            if self.source.snapshot:
                # A random initial value of a pyro.param is drawn on every call, and never used.
                generators.discard("torch")
            if not generators:
                return results
        raise CausalExemptError(STRAY_RANDOMNESS)

    def site_value(
        self,
        statement: SampleStatement,
        normal: Tensor,
        seen: dict[str, Tensor],
        forced: Tensor = NOTHING,
        settled: bool = False,
        kinds: Collection[str] = (),
    ) -> tuple[Tensor, Results]:
        """``answer`` for a site as the program reaches it, from all rows of the noise.

        ``seen`` has the values that rules may read, and gains this one.
        """
        name = statement.name
        if name not in self.sites:
            raise CausalExemptError(
                f"Site {name!r} exists only in a rare branch of the program. Sample it for "
                "everyone, before the branch."
            )
        site = self.sites[name]
        layout = statement.layout
        coupling = coupling_at(statement, self.source)
        for rule in self.rules:
            if rule.name == name:
                coupling = rule.coupled(site, partial(copy, coupling), seen)
        value, answers = answer(
            site, layout, coupling, normal[:, site.rows], forced, settled, kinds
        )
        if self.rules:
            seen[name] = layout.flatten(value)
        return value, answers

    def each_prior(self, names: Collection[str], choose: Callable[[str, Any], Tensor]) -> None:
        pending = set(names)
        seen = dict(self.ahead)
        normal = torch.zeros(self.plate_size, self.noise_size)

        def parameter(statement: SampleStatement) -> Tensor:
            name = statement.name
            if name not in pending:
                return self.parameters[name]
            value = choose(name, statement.fn)
            pending.remove(name)
            if not pending:
                raise StopProgram
            return value

        mode = Float64(self.source.margins)
        execute(
            self.source,
            mode,
            lambda statement: self.site_value(statement, normal, seen)[0],
            parameter,
        )


def coupling_at(statement: SampleStatement, program: PyroProgram) -> Coupling:
    coupling = coupling_of(statement.fn, statement.name in program.gumbel)
    if coupling is None:
        raise CausalExemptError(
            f"Site {statement.name!r} uses {type(unwrapped(statement.fn)).__name__}, which we "
            "cannot split into noise and an inverse CDF. Give its class a cdf method, or build it "
            "from simpler sample sites and pyro.deterministic."
        )
    return coupling

"""Compile a Pyro program into one mechanism for each site, or else fall back on interpreting it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.generators import borrowed_generators
from causalexempt.scm.programs.handler import Call, Source, execute
from causalexempt.scm.programs.interpreted import STRAY_RANDOMNESS, Interpreter, coupling_at
from causalexempt.scm.programs.survey import Survey, moderate_value
from causalexempt.scm.programs.tracing import trace
from causalexempt.scm.structure.probes import differs, edges_seen, random_noise
from causalexempt.scm.structure.structural import Mechanism, StructuralModel
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.precision import Float64
from causalexempt.scm.values.rounding import Rounding

# A program that vmap cannot run may branch, so it is run this often to meet its sites.
_BRANCH_RUNS = 128
# Two ways to run a program may sum in another order, but no worse than this.
_AGREED = 1e-10


def compile_program(source: Source) -> tuple[StructuralModel, Interpreter]:
    """The model to work with, and the program's interpreter.

    The first is the compiled model if its mechanisms give what the program gives. Otherwise it is
    the interpreter too, and its ``fallback`` says why.
    """
    interpreter = interpret(source)
    margins = {
        key: float(own.absolute.max(initial=0))
        for key, own in measure_rounding(interpreter).items()
        if key[1] != "value"
    }
    interpreter = replace(interpreter, source=replace(interpreter.source, margins=margins))
    found = trace(interpreter)
    known = {"weights": found.weights, "constants": tuple(source.snapshot)}
    interpreter = replace(interpreter, mechanisms=found.mechanisms, **known)  # type: ignore[arg-type]
    compiled = StructuralModel(*(getattr(interpreter, own.name) for own in fields(StructuralModel)))
    if found.escape is None and interpreter.vectorised:
        other = with_priors(interpreter, moderate_value, seed=1).parameters
        if _agree(replace(compiled, parameters=other), replace(interpreter, parameters=other), 64):
            if found.obstacle is None:
                return compiled, interpreter
            return (interpreter := replace(interpreter, fallback=found.obstacle)), interpreter

    reason = found.escape or interpreter.fallback or "its trace does not give what it gives"
    interpreter = replace(interpreter, fallback=reason, traced=False)
    parents = {name: set(own.parents) for name, own in found.mechanisms.items()}
    for parent, child in edges_seen(interpreter):
        parents.setdefault(child, set()).update(() if child in source.fixed else [parent])
    free = tuple(interpreter.parameters)
    # These only say what may be read. It is the program that runs.
    mechanisms = {
        name: Mechanism(name, tuple(parents.get(name, ())), free, source.function)
        for name in (*free, *compiled.sites)
    }
    return (interpreter := replace(interpreter, mechanisms=mechanisms)), interpreter


def interpret(source: Source) -> Interpreter:
    """Find a program's sites, and check that it describes independent people."""
    survey = _survey(source, Survey(source.fixed))
    if source.plate is not None and not survey.sites:
        sites = _survey(replace(source, plate=None), Survey(source.fixed)).sites.values()
        plates = dict.fromkeys(name for site in sites for name in site.plates)
        check_known([source.plate], list(plates), kind="plate", argument="plate")

    def as_found(**how: Any) -> Interpreter:
        how |= {"plate_size": survey.plate_size, "source": source}
        return Interpreter(dict(survey.sites), {}, survey.parameters, source.fixed, **how)

    model = as_found()
    # A program may catch the exception with which vmap refuses something, and go another way.
    if not _agree(model, replace(model, vectorised=False), 16 if trace(model).escape else 1):
        for _ in range(_BRANCH_RUNS // model.plate_size):
            _survey(source, survey)
        model = as_found(vectorised=False, fallback="torch.vmap cannot run it")
    if (name := _first_unsteady_site(model)) is None:
        return model
    if (
        (tried := source.plate_axis.get(name, 0)) < 2
        and not source.inputs
        and not model.sites[name].latents
    ):
        # Another axis that happens to be as long as the plate may have been taken for people.
        with suppress(CausalExemptError):
            return interpret(replace(source, plate_axis={**source.plate_axis, name: tried + 1}))
    raise CausalExemptError(
        f"Site {name!r} depends on the other people in the plate, or on a person's place in it, as "
        "a mean, a rank or a column of data would. Make it a function of the same person's sites, "
        "and pass columns of data through inputs=."
    )


def measure_rounding(model: StructuralModel) -> Mapping[Any, Rounding]:
    """The rounding error of each site's ``(name, "value")``, and of a program's comparisons."""
    noise = random_noise(model, 128 if model.vectorised else 16, np.random.default_rng(0))

    def run(**jitter: int) -> dict[Any, np.ndarray]:
        own, asked = replace(model, **jitter), [(name, "value") for name in model.sites]  # type: ignore[arg-type]
        return own.in_chunks(partial(own.evaluate, asked=asked), noise, {}, {})

    pairs: list[tuple[dict[Any, np.ndarray], ...]] = []
    plain = run(jitter=0) if isinstance(model, Interpreter) else run()
    for pattern in (1, 2) if isinstance(model, Interpreter) else ():
        with suppress(InvalidWorldError):
            pairs.append((run(jitter=pattern), run(jitter=-pattern)))
    absent = {(n, "value"): np.full((1, site.size), np.nan) for n, site in model.sites.items()}
    return {
        key: Rounding.measured(
            values,
            [
                (a[key], b[key])
                for a, b in pairs
                if np.shape(a.get(key, ())) == np.shape(b.get(key, ())) == values.shape
            ],
        )
        for key, values in (absent | plain).items()
    }


def with_priors(model: StructuralModel, choose: Callable[[Any], Tensor], seed: int) -> Any:
    """The model with ``choose(prior)`` as the value of each free parameter."""
    chosen: dict[str, Tensor] = {}
    if free := [name for name in model.parameters if name not in model.fixed]:
        with guarded(), borrowed_generators(seed % 2**32):
            model.each_prior(free, lambda name, fn: chosen.setdefault(name, choose(fn)))
    return replace(model, parameters={**model.parameters, **chosen})


def _survey(source: Source, survey: Survey) -> Survey:
    def person(call: Call) -> Tensor:
        return survey.person(call, coupling_at(call, source))

    with guarded(), borrowed_generators(seed=0):
        execute(source, Float64(source.margins), person, survey.parameter)
    return survey


def _agree(first: StructuralModel, second: StructuralModel, people: int) -> bool:
    """Whether two ways to run a program both work, and give the same people the same values."""
    noise = random_noise(first, people, np.random.default_rng(0))
    asked = [(name, kind) for name in first.sites for kind in ("natural", "fingerprint")]
    try:
        one, other = first.ask(noise, {}, asked), second.ask(noise, {}, asked)
    except CausalExemptError:
        return False
    return not any(differs(one[key], other[key], _AGREED).any() for key in asked)


def _first_unsteady_site(model: Interpreter) -> str | None:
    """The first site whose value depends on the other people in the plate, if any.

    It also refuses a program whose values do not repeat on the same noise.
    """
    rng, size = np.random.default_rng(1), model.plate_size
    noise = random_noise(model, max(2 * size, 128), rng)
    with borrowed_generators(seed=1):
        first = model.run(noise, {}, model.sites)
    with borrowed_generators(seed=2):
        again = model.run(noise, {}, model.sites)
    for name in model.sites:
        if differs(first[name], again[name], _AGREED).any():
            raise CausalExemptError(f"Site {name!r} is not repeatable. {STRAY_RANDOMNESS}")
    if size == 1:
        return None
    # A shuffle hardly moves a mean or a median, so some people also fill a plate on their own.
    alone = np.repeat(np.arange(np.clip(2**17 // size, 8, 64)), size)
    order = np.concatenate([alone, rng.permutation(noise.shape[1])])
    moved = model.run(noise[:, order], {}, model.sites)
    return next((n for n in model.sites if differs(first[n][order], moved[n], _AGREED).any()), None)

"""Compile a Pyro program into one mechanism for each site, or else fall back on interpreting it.

A survey finds the sites, a trace cuts one run into mechanisms, and the interpreter checks those.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.generators import borrowed_generators
from causalexempt.scm.couplings.families import Coupling, coupling_of, unwrapped
from causalexempt.scm.programs.arrays import ArrayBatches
from causalexempt.scm.programs.execution import (
    PyroProgram,
    SampleStatement,
    execute,
    moderate_value,
)
from causalexempt.scm.programs.interpreted import STRAY_RANDOMNESS, Interpreter, coupling_at
from causalexempt.scm.programs.tape import CompiledCodeDetector, FunctionRecorder, Tape
from causalexempt.scm.structure.dependence import differs, edges_seen
from causalexempt.scm.structure.structural import Mechanism, StructuralModel, Tensors, random_noise
from causalexempt.scm.values.broadcasting import one_by_one, with_vmap
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.precision import AGREED, Float64
from causalexempt.scm.values.rounding import Rounding
from causalexempt.scm.values.sites import Latent, Site, SiteLayout, component_names

#: The ``least_whole`` and the ``limits`` of some sites.
Ranges = Mapping[str, tuple[float | None, tuple[float, float]]]

# A limit on work. A program that vmap cannot run may branch, so this many people meet its sites.
_BRANCH_RUNS = 128
# Limits on memory.
_MAX_SITE_SIZE = 10_000
_MAX_LEVELS = 5_000


def compile_program(program: PyroProgram) -> tuple[StructuralModel, PyroProgram]:
    """The model to work with, and the program with what was learned of it on the way.

    The model is compiled if its mechanisms give what the program gives. Otherwise it is the
    program's interpreter, and its ``fallback`` says why.
    """
    interpreter = _interpreter(program)
    compared = measure_rounding(interpreter, interpreter.source, of_sites=False)
    margins = {key: float(error.absolute.max(initial=0)) for key, error in compared.items()}
    program = replace(interpreter.source, margins=margins)
    if any(margins.values()):
        interpreter = _traced(replace(interpreter, source=program))
    if interpreter.traced and interpreter.vectorised:
        compiled = StructuralModel(**_description(interpreter))
        # Other values of the parameters show any that the trace took for constants.
        moved = with_priors(interpreter, moderate_value, seed=1)
        if _agree(replace(compiled, parameters=moved.parameters), moved, people=64):
            return interpreter if interpreter.fallback else compiled, program
        interpreter = replace(interpreter, fallback="its trace does not give what it gives")

    free = tuple(interpreter.parameters)
    parents = {name: set[str]() for name in (*free, *interpreter.sites)}
    for name, mechanism in interpreter.mechanisms.items():
        parents[name].update(mechanism.parents)
    for parent, child in edges_seen(interpreter):
        parents[child].add(parent)
    # These only say what may be read. It is the program that runs.
    mechanisms = {
        name: Mechanism(name, tuple(parents[name]), free, program.function) for name in parents
    }
    return replace(interpreter, mechanisms=mechanisms, traced=False), program


def assemble(
    mechanisms: Sequence[Mechanism],
    fixed: Tensors,
    ranges: Ranges,
    layout: Callable[[str], SiteLayout],
) -> StructuralModel:
    """The model of mechanisms that are known already, causes first, with some parameters set."""
    survey = Survey(fixed)
    values: dict[str, Tensor] = {}
    with guarded(), borrowed_generators(seed=0):
        for mechanism in mechanisms:
            name = mechanism.name
            fn = mechanism.distribution(*map(values.get, mechanism.inputs))
            statement = SampleStatement(name, fn, layout=layout(name))
            if mechanism.coupling is None:
                values[name] = survey.parameter(statement)
                continue
            values[name] = survey.person(statement, mechanism.coupling(fn))
    for name, (least, limits) in ranges.items():
        survey.sites[name] = replace(survey.sites[name], least_whole=least, limits=limits)
    kept = {mechanism.name: mechanism for mechanism in mechanisms}
    return StructuralModel(
        survey.sites, kept, survey.parameters, fixed, plate_size=survey.plate_size
    )


def measure_rounding(
    model: StructuralModel, program: PyroProgram | None, of_sites: bool = True
) -> dict[Any, Rounding]:
    """The rounding error of each site's ``(name, "value")``, or else of each comparison.

    Only a model that has a program can be run with a jitter.
    """
    noise = random_noise(model, 128 if model.vectorised else 16, np.random.default_rng(0))
    asked = [(name, "value") for name in model.sites]

    def run(jitter: int) -> dict[Any, np.ndarray]:
        runner = model
        if program:
            loop = getattr(model, "loop", with_vmap)
            runner = Interpreter(**_description(model), source=program, loop=loop, jitter=jitter)
        results = runner.in_chunks(partial(runner.evaluate, asked=asked), noise, {}, {})
        return {key: results[key] for key in results if (key[1] == "value") == of_sites}

    plain = run(0)
    jittered: dict[Any, list] = {key: [] for key in plain}
    for pattern in (1, 2) if plain and program else ():
        with suppress(InvalidWorldError):
            up = run(pattern)
            # A jitter leaves whole numbers alone, so many programs have nothing to measure.
            if all(np.array_equal(plain[key], up.get(key, ())) for key in plain):
                break
            down = run(-pattern)
            # A jitter may send a program down another branch, with other comparisons.
            for key in plain.keys() & up & down.keys():
                if up[key].shape == down[key].shape == plain[key].shape:
                    jittered[key].append((up[key], down[key]))
    return {key: Rounding.measured(plain[key], jittered[key]) for key in plain}


def _description(model: StructuralModel) -> dict[str, Any]:
    """The fields that a compiled model and its interpreter share."""
    return {field.name: getattr(model, field.name) for field in fields(StructuralModel)}


def with_priors(model: StructuralModel, choose: Callable[[Any], Tensor], seed: int) -> Any:
    """The model with ``choose(prior)`` as the value of each free parameter."""
    chosen: dict[str, Tensor] = {}
    if free := model.parameters.keys() - model.fixed:
        with guarded(), borrowed_generators(seed % 2**32):
            model.each_prior(free, lambda name, fn: chosen.setdefault(name, choose(fn)))
    return replace(model, parameters={**model.parameters, **chosen})


class Survey:
    """Finds sites and parameters, with their shapes and supports, by giving each a value."""

    def __init__(self, fixed: Tensors) -> None:
        self.fixed = fixed
        self.sites: dict[str, Site] = {}
        self.parameters: dict[str, Tensor] = {}
        self.plate_size = 1
        self.noise_size = 0
        self.rng = np.random.default_rng(0)

    def run(self, program: PyroProgram) -> None:
        def person(statement: SampleStatement) -> Tensor:
            return self.person(statement, coupling_at(statement, program))

        with guarded(), borrowed_generators(seed=0):
            execute(program, Float64(program.margins), person, self.parameter)

    def parameter(self, statement: SampleStatement) -> Tensor:
        name = statement.name
        if name in self.fixed:
            self.parameters[name] = self.fixed[name]
        if name not in self.parameters:
            self.parameters[name] = moderate_value(statement.fn)
        return self.parameters[name].clone()

    def person(self, statement: SampleStatement, coupling: Coupling) -> Tensor:
        """A site's value from fresh noise. Its description is widened to allow for it."""
        name = statement.name
        self.plate_size = statement.layout.plate_size
        noise = self.rng.standard_normal((*coupling.components, coupling.width))
        value = coupling.forward(torch.from_numpy(noise))
        site = self._describe(statement, coupling, value)
        if name in self.sites:
            self.sites[name] = _widened(self.sites[name], site)
        else:
            self.sites[name] = site
            self.noise_size = max(self.noise_size, site.rows.stop)
        return value.to(site.dtype, copy=True)

    def _describe(self, statement: SampleStatement, coupling: Coupling, value: Tensor) -> Site:
        name = statement.name
        shape, components = (
            tuple(size for size in statement.layout.one_person(sizes) if size != 1)
            for sizes in (value.shape, (*coupling.components, coupling.parts))
        )
        if prod(shape) > _MAX_SITE_SIZE:
            problem = (
                f"Site {name!r} has {prod(shape):,} components for one person, and the limit is "
                f"{_MAX_SITE_SIZE:,}."
            )
            if statement.plates:
                problem += f" If the plate {statement.plates[0]!r} holds people, pass plate=."
            raise CausalExemptError(problem)
        if (coupling.levels or 0) > _MAX_LEVELS:
            raise CausalExemptError(
                f"Site {name!r} has {coupling.levels:,} levels, and the limit is "
                f"{_MAX_LEVELS:,}. Merge rare levels."
            )
        latents = []
        if coupling.width:
            width = coupling.width // coupling.parts
            for index, component in enumerate(component_names(name, components)):
                start = self.noise_size + index * width
                latents.append(Latent(component, name, range(start, start + width)))
        is_real = value.is_floating_point()
        return Site(
            name=name,
            shape=shape,
            dtype=torch.float64 if is_real else value.dtype,
            latents=tuple(latents),
            family=type(coupling.fn).__name__ if coupling.width else "deterministic",
            discrete=coupling.discrete or not is_real,
            finite=coupling.finite,
            nominal=coupling.nominal,
            invertible=coupling.invertible and bool(latents),
            levels=coupling.levels,
            cdf_values=coupling.cdf_values,
            plates=statement.plates,
            program_shape=value.shape,
            layout=statement.layout,
            mixed=coupling.mixed,
            parts=coupling.parts,
            has_density=coupling.has_density and bool(latents),
        )


def _widened(known: Site, site: Site) -> Site:
    """A description that allows for both of two runs of a site."""
    if known.shape != site.shape or len(site.latents) not in (0, len(known.latents)):
        raise CausalExemptError(
            f"Site {site.name!r} changes its shape, or whether it is random, from one person "
            "to the next. Give it one form, and branch on its arguments instead."
        )
    return replace(
        known,
        dtype=torch.promote_types(known.dtype, site.dtype),
        discrete=known.discrete and site.discrete,
        finite=known.finite and (site.finite or not site.latents),
        nominal=known.nominal or site.nominal,
        invertible=known.invertible and site.invertible,
        has_density=known.has_density and site.has_density,
        levels=max(known.levels or 0, site.levels or 0) or None,
    )


def _interpreter(program: PyroProgram) -> Interpreter:
    """Find a program's sites, trace it, and check that it describes independent people."""
    survey = Survey(program.fixed)
    survey.run(program)
    if program.plate is not None and not survey.sites:
        survey.run(replace(program, plate=None))
        plates = dict.fromkeys(name for site in survey.sites.values() for name in site.plates)
        check_known([program.plate], list(plates), kind="plate", argument="plate")

    # The survey goes on filling the model's own dicts.
    model = Interpreter(
        survey.sites,
        {},
        survey.parameters,
        program.fixed,
        plate_size=survey.plate_size,
        source=program,
    )
    # A program may catch the exception with which vmap refuses something, and go another way.
    looped = replace(model, loop=one_by_one, vectorised=False, fallback="torch.vmap cannot run it")
    model = _traced(model)
    if not _agree(model, looped, people=1 if model.traced else 16):
        model = _on_arrays(model, looped) or looped
    if model is looped:
        # One person shows stray randomness, long before a crowd would.
        looped.run(np.zeros((looped.noise_size, 1)), {}, looped.sites)
        for _ in range(_BRANCH_RUNS // model.plate_size):
            survey.run(program)
        model = _traced(replace(looped, plate_size=survey.plate_size))
    name = _first_unsteady_site(model)
    if name is None:
        return model
    axis = program.plate_axis.get(name, 0)
    if axis < 2 and not program.inputs and not model.sites[name].latents:
        # Another axis that happens to be as long as the plate may have been taken for people.
        with suppress(CausalExemptError):
            return _interpreter(replace(program, plate_axis=program.plate_axis | {name: axis + 1}))
    raise CausalExemptError(
        f"Site {name!r} depends on the other people in the plate, or on a person's place in it, as "
        "a mean, a rank or a column of data would. Make it a function of the same person's sites, "
        "and pass columns of data through inputs=."
    )


def _on_arrays(model: Interpreter, looped: Interpreter) -> Interpreter | None:
    """The model that hands NumPy whole batches, if that gives what one plate at a time gives."""
    scalar = (model.plate_size,) if model.source.plate or model.source.inputs else ()
    batches = ArrayBatches(scalar, model.lengths)
    # In a small batch each person moves a statistic, and a large one has each rare branch.
    if not model.traced and _agree(replace(model, loop=batches.unchecked), looped, 16, 512):
        return replace(model, loop=batches.checked)
    return None


def _traced(model: Interpreter) -> Interpreter:
    """The model with the mechanisms of one recorded run.

    It is not ``traced`` if a value left the tape. Its ``fallback`` gives that reason, or any other
    why the mechanisms should not stand in for the program.
    """
    program = model.source
    tape = Tape()
    recorder = FunctionRecorder(tape)
    names: dict[int, str] = {}
    mechanisms = {}
    weights = {}
    obstacles = []
    replayed = []
    normal = torch.zeros(model.plate_size, model.noise_size, dtype=torch.float64)

    def visit(statement: SampleStatement) -> Tensor:
        name = statement.name
        fn = statement.fn
        weight = torch.as_tensor(1.0 if isinstance(fn, Tensor) else statement.weight())
        recorder.paused = True
        if tape.reads(weight) or len(weight.unique()) > 1:
            weights[name] = np.nan
        elif (weight != 1).any():
            weights[name] = float(weight.max())

        shared = name in model.parameters
        coupling: Any = None
        if shared:
            value = model.parameters[name].clone()
        else:
            value = model.site_value(statement, normal, {})[0].clone()
            fn = unwrapped(fn)
            coupling = partial(coupling_of, gumbel=name in program.gumbel)
            if model.plate_size > 1 and statement.layout.axis is None:
                obstacles.append(f"the site {name!r} has no axis for the plate of people")

        if name in program.fixed:
            fn = value
        replay = tape.cut(fn)
        # A mechanism takes its parents first, and then its parameters.
        slots = sorted(replay.inputs, key=lambda slot: names[slot] in model.parameters)
        read = tuple(names[slot] for slot in slots)
        parents = tuple(parent for parent in read if parent in model.sites)
        distribution = replace(replay, inputs=slots)
        mechanisms[name] = Mechanism(name, parents, read[len(parents) :], distribution, coupling)
        replayed.append(len(replay.calls))
        if shared and parents:
            obstacles.append(f"the prior of {name!r} reads a person's site")
        if name not in program.fixed:
            names[tape.watch(value)] = name
        recorder.paused = False
        return value

    with guarded(), borrowed_generators(), CompiledCodeDetector(recorder), recorder:
        execute(program, Float64(program.margins), visit, visit)
    # A step of the interpreter costs about as much as ten replayed ones.
    if sum(replayed) > 10 * len(tape.calls):
        obstacles.append("its sites share most of their computation")
    return replace(
        model,
        mechanisms=mechanisms,
        weights=weights,
        constants=tuple(program.snapshot),
        lengths=recorder.lengths,
        traced=not tape.fault,
        fallback=tape.fault or model.fallback or next(iter(obstacles), None),
    )


def _agree(first: StructuralModel, second: StructuralModel, people: int, *crowds: int) -> bool:
    """Whether two ways to run a program both work, and give the same people the same values.

    The first also runs them as part of each of these larger ``crowds``.
    """
    noise = random_noise(first, people + sum(crowds), np.random.default_rng(0))
    asked = [(name, kind) for name in first.sites for kind in ("natural", "fingerprint")]
    try:
        runs = [first.ask(noise[:, :size], {}, asked) for size in (people, *crowds)]
        others = second.ask(noise[:, :people], {}, asked)
    except CausalExemptError:
        return False
    return not any(
        differs(run[key][:people], others[key], AGREED).any() for run in runs for key in asked
    )


def _first_unsteady_site(model: Interpreter) -> str | None:
    """The first site whose value depends on the other people in the plate, if any.

    It also refuses a program whose values do not repeat on the same noise.
    """
    rng = np.random.default_rng(1)
    size = model.plate_size
    noise = random_noise(model, max(2 * size, 128), rng)
    with borrowed_generators(seed=1):
        values = model.run(noise, {}, model.sites)

    def first_changed(order: Any) -> str | None:
        again = model.run(noise[:, order], {}, model.sites)
        changed = (
            name for name in again if differs(values[name][order], again[name], AGREED).any()
        )
        return next(changed, None)

    with borrowed_generators(seed=2):
        name = first_changed(slice(None))
    if name is not None:
        raise CausalExemptError(f"Site {name!r} is not repeatable. {STRAY_RANDOMNESS}")
    if size == 1:
        return None
    # A shuffle hardly moves a mean or a median, so some people also fill a plate on their own.
    alone = np.arange(np.clip(2**17 // size, 8, 64)).repeat(size)
    return first_changed(np.concatenate([alone, rng.permutation(noise.shape[1])]))

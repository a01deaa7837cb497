"""Definition 2: a structural causal model, as one mechanism x = f(parents, u; theta) for each site.

Every array may have any leading axes, and they broadcast: people, groups, draws of the parameters.
Noise is standard normal, and is given by row; a row that is left out is 0. Values are float64, with
a last axis for a site's components. NaN in an intervention leaves that component alone.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import nan
from sys import maxsize
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.couplings.families import Coupling
from causalexempt.scm.values.broadcasting import in_chunks, in_plates, over_axes
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.rounding import compact
from causalexempt.scm.values.sites import Column, Latent, Site, SiteLayout, Values, noise_rows, take

if TYPE_CHECKING:
    from causalexempt.scm.structure.abduction import AbductionPlan
    from causalexempt.scm.structure.rules import Rule

Noise = Mapping[int, Tensor]
Tensors = Mapping[str, Tensor]
# A site, and what is asked of it: a key of ANSWERS.
Question = tuple[str, str]
# What is shown the steps that each of some sites meets.
Watchers = Mapping[str, Callable[[np.ndarray], None]]

# Only a limit on memory.
_CELLS_PER_CHUNK = 2**24
ZERO = torch.zeros((), dtype=torch.float64)
NOTHING = ZERO.new_zeros(0)

# What may be asked of a site, from its coupling, its noise and its value. Its "natural" value is
# what its own mechanism gives, even where an intervention sets it. ``Coupling`` explains the rest.
ANSWERS: dict[str, Callable[[Coupling, Tensor, Tensor], Tensor]] = {
    "value": lambda coupling, noise, value: value,
    "natural": lambda coupling, noise, value: value,
    "noise": lambda coupling, noise, value: coupling.inverse(value, noise),
    "fingerprint": lambda coupling, noise, value: coupling.fingerprint(value),
    "log_prob": lambda coupling, noise, value: coupling.log_prob(value),
    "steps": lambda coupling, noise, value: coupling.steps(),
}
# These are asked of the natural value.
_NATURAL = {"natural", "fingerprint"}
_NOISY = {"value", "noise", *_NATURAL}


@dataclass(frozen=True)
class Mechanism:
    """How one site, or one parameter's prior, follows from its parents and some parameters.

    Attributes
    ----------
    distribution
        Takes one person's parents and then the parameters, and returns a distribution or a value.
    coupling
        Splits what ``distribution`` returns into noise and a map. A prior has none.
    """

    name: str
    parents: tuple[str, ...]
    parameters: tuple[str, ...]
    distribution: Callable[..., Any]
    coupling: Callable[[Any], Coupling] | None = None

    @classmethod
    def by_name(
        cls,
        name: str,
        coupling: Callable[[Tensors], Coupling],
        parents: Iterable[str],
        parameters: Iterable[str],
    ) -> Mechanism:
        """One whose coupling is made from the values of its parents and its parameters."""
        parents = tuple(dict.fromkeys(parents))
        parameters = tuple(dict.fromkeys(parameters))

        def named(*values: Tensor) -> Tensors:
            return dict(zip(parents + parameters, values, strict=True))

        return cls(name, parents, parameters, named, coupling)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.parents + self.parameters

    def coupled(self, values: Tensors) -> Coupling:
        """Its coupling, given at least its ``inputs``, by name."""
        assert self.coupling is not None
        return self.coupling(self.distribution(*map(values.get, self.inputs)))


@dataclass(frozen=True)
class StructuralModel:
    """The mechanisms of the sites and the priors of the parameters, causes first.

    Attributes
    ----------
    parameters
        A value for each parameter, which a ``theta`` overrides.
    fixed
        The parameters that are set.
    weights
        The power of each density that ``scale`` or ``mask`` changes. NaN if it is not one number.
    constants
        The names of the program's ``pyro.param`` values.
    fallback
        Why the program is interpreted, if it is.
    traced
        Whether the mechanisms are known to list all that each site reads.
    vectorised
        Whether many people can be run at once.
    rules
        Those that have replaced mechanisms, in order.
    ahead
        Some value of each site that a rule reads before the program reaches it.
    """

    sites: Mapping[str, Site]
    mechanisms: Mapping[str, Mechanism]
    parameters: Tensors
    fixed: Tensors = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    constants: tuple[str, ...] = ()
    plate_size: int = 1
    fallback: str | None = None
    traced: bool = True
    vectorised: bool = True
    rules: tuple[Rule, ...] = ()
    ahead: Tensors = field(default_factory=dict)

    @property
    def latents(self) -> list[Latent]:
        """The latents of all sites, those behind the protected sites included."""
        return [latent for site in self.sites.values() for latent in site.latents]

    @property
    def noise_size(self) -> int:
        return max((site.rows.stop for site in self.sites.values()), default=0)

    @property
    def width(self) -> int:
        """How many columns a person has."""
        return sum(site.size for site in self.sites.values())

    @property
    def chunk(self) -> int:
        """How many people to evaluate at a time, so that memory stays small."""
        if not self.vectorised:
            return max(256, self.plate_size)
        levels = sum(site.levels or 0 for site in self.sites.values())
        people = max(_CELLS_PER_CHUNK // (self.noise_size + self.width + levels), 2**9)
        return max(min(people, 2**17) // self.plate_size, 1) * self.plate_size

    def drawn_by(self, latent: Latent) -> list[Column]:
        """The columns that a latent draws together, or helps to."""
        site = self.sites[latent.site]
        first = (latent.rows.start - site.rows.start) // len(latent.rows) // site.parts * site.span
        return [(site.name, first + offset) for offset in range(site.span)]

    def simulate(
        self,
        noise: Noise,
        theta: Tensors,
        do: Tensors,
        sites: Collection[str],
        kind: str = "value",
    ) -> dict[str, Tensor]:
        """The values of some sites, or their answers to another ``kind`` of question."""
        answers = self.evaluate(noise, theta, do, [(name, kind) for name in sites])
        return {name: answers[name, kind] for name in sites}

    def evaluate(
        self,
        noise: Noise,
        theta: Tensors,
        do: Tensors,
        asked: Collection[Question],
        checked: bool = False,
    ) -> dict[Question, Tensor]:
        """Answer questions about some sites, computing only what those depend on.

        The values met on the way may be among the answers. If ``checked``, it also says
        whether each argument of each distribution was valid.
        """
        kinds: dict[str, list[str]] = {}
        for name, kind in asked:
            kinds.setdefault(name, []).append(kind)
        with guarded(torch.is_grad_enabled()):
            answers = self._evaluate(noise, {**self.parameters, **theta}, do, kinds, checked)
        for name, kind in asked:
            if (name, kind) not in answers:
                # Nobody here has the site, since it is in another branch of the program.
                site = self.sites[name]
                count = len(site.latents) // site.parts
                sizes = {"log_prob": count, "steps": count, "noise": len(noise_rows(site.latents))}
                answers[name, kind] = ZERO.new_full([sizes.get(kind, site.size)], nan)
        return answers

    def _evaluate(
        self, noise: Noise, theta: Tensors, do: Tensors, kinds: dict[str, list[str]], checked: bool
    ) -> dict[Question, Tensor]:
        # From effects to causes, find what must be computed at each site.
        needed = set(kinds)
        agenda = {}
        for name in filter(needed.__contains__, reversed(list(self.sites))):
            questions = [kind for kind in kinds.get(name, ()) if kind != "value"]
            if checked and name not in do:
                questions.append("checks")
            if name not in do or do[name].isnan().any():
                questions.append("value")
            if questions:
                needed.update(self.mechanisms[name].parents)
                agenda[name] = questions
        answers = {(name, "value"): value for name, value in do.items()}
        for name, questions in reversed(agenda.items()):
            mechanism = self.mechanisms[name]
            normal = rows_of(noise if _NOISY.intersection(questions) else {}, self.sites[name].rows)
            parents = (answers[parent, "value"] for parent in mechanism.parents)
            people = [normal, do.get(name, NOTHING), *parents]
            shared = [(theta[key], self.parameters[key].ndim) for key in mechanism.parameters]
            run = partial(self._site, mechanism, questions)
            if self.plate_size == 1:
                answers |= over_axes(run, people, shared)
            else:
                answers |= in_plates(run, people, shared, self.plate_size)
        return answers

    def _site(
        self, mechanism: Mechanism, kinds: list[str], *tensors: Tensor
    ) -> dict[Question, Tensor]:
        noise, forced, *inputs = tensors
        values = dict(zip(mechanism.inputs, inputs, strict=True))
        for name in mechanism.parents:
            site = self.sites[name]
            values[name] = site.layout.unflatten(values[name], site.program_shape).to(site.dtype)
        site = self.sites[mechanism.name]
        coupling = mechanism.coupled(values)
        return answer(site, site.layout, coupling, noise, forced, "value" not in kinds, kinds)[1]

    def each_prior(self, names: Collection[str], choose: Callable[[str, Any], Tensor]) -> None:
        """Show ``choose`` the prior of each named parameter, given what it has chosen."""
        theta = dict(self.parameters)
        for name in filter(names.__contains__, self.parameters):
            prior = self.mechanisms[name]
            theta[name] = choose(name, prior.distribution(*map(theta.get, prior.parameters)))

    def reached(self, latents: Iterable[Latent], want: Collection[str]) -> list[Latent]:
        """Those latents that may change the wanted sites."""
        needed = set(want)
        for name in reversed(list(self.sites)):
            if name in needed:
                needed.update(self.mechanisms[name].parents)
        return [latent for latent in latents if latent.site in needed or not self.traced]

    def run(
        self,
        noise: Any,
        do: Values,
        want: Collection[str],
        theta: Values | None = None,
        watch: Watchers | None = None,
    ) -> Values:
        """``simulate`` for NumPy arrays, refusing any impossible distribution on the way.

        NaN marks a site that a person lacks.
        """
        answers = self.ask(noise, do, [(name, "value") for name in want], theta, watch)
        return {name: answers[name, "value"] for name in want}

    def natural(self, noise: Any, do: Values, columns: Collection[Column]) -> np.ndarray:
        """What each column's own mechanism gives, even if ``do`` sets it: ``(..., column)``."""
        answers = self.ask(noise, do, [(name, "natural") for name in dict(columns)])
        return np.stack([answers[name, "natural"][..., index] for name, index in columns], -1)

    def condition(
        self, evidence: Values, noise: Any, plan: AbductionPlan, theta: Values | None = None
    ) -> tuple[dict[int, np.ndarray], Values]:
        """The plan's ``abduct`` for NumPy arrays. It returns only the rows that it changes."""

        def work(noise: Noise, theta: Tensors, evidence: Tensors) -> dict[Any, Tensor]:
            rows, weights = plan.abduct(self, noise, theta, evidence)
            changed = {row: value for row, value in rows.items() if value is not noise.get(row)}
            return {key: value[..., None] for key, value in (changed | weights).items()}

        rows: dict = take(self.in_chunks(work, noise, theta or {}, evidence), (..., 0))
        weights = {name: rows.pop(name) for name in self.sites if name in rows}
        return rows, weights

    def ask(
        self,
        noise: Any,
        do: Values,
        asked: Collection[Question],
        theta: Values | None = None,
        watch: Watchers | None = None,
    ) -> dict[Question, np.ndarray]:
        """``evaluate`` for NumPy arrays, a chunk at a time, over the grid that the inputs span."""
        watch = watch or {}
        questions = [*asked, *((name, "steps") for name in watch if name not in do)]
        checked = any(kind == "value" for _, kind in asked)

        def work(noise: Noise, theta: Tensors, do: Tensors) -> dict[Question, Tensor]:
            answers = self.evaluate(noise, theta, do, questions, checked)
            for (name, kind), tensor in answers.items():
                if kind == "steps":
                    watch[name](compact(tensor.numpy()))
                elif kind not in ANSWERS and not compact(tensor.numpy()).all():
                    raise InvalidWorldError(
                        f"Site {name!r} gets an impossible {kind!r} for some people: a negative "
                        "or NaN entry, or one out of range. Check its table or formula."
                    )
            return {question: answers[question] for question in asked}

        # A watcher tells draws apart by their place, so it must see them all at once.
        return self.in_chunks(work, noise, theta or {}, do, whole=bool(watch and theta))

    def in_chunks(
        self,
        work: Callable[..., Mapping[Any, Tensor]],
        noise: Any,
        theta: Values,
        do: Values,
        whole: bool = False,
    ) -> dict[Any, np.ndarray]:
        """Apply ``work(noise, theta, do)`` to NumPy arrays. Noise may be a matrix of all rows."""
        shape = ()
        if not isinstance(noise, Mapping):
            shape = noise.shape[1:]
            noise = dict(enumerate(noise))
        inputs: list[dict] = [
            {row: (value, 0) for row, value in noise.items()},
            {name: (value, self.parameters[name].ndim) for name, value in theta.items()},
            {name: (value, 1) for name, value in do.items()},
        ]
        return in_chunks(work, inputs, shape, maxsize if whole else self.chunk)


def random_noise(structure: StructuralModel, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent noise for ``count`` people."""
    return rng.standard_normal((structure.noise_size, count))


def probe_noise(structure: StructuralModel, seed: int) -> np.ndarray:
    """Noise for a small sample in which people from the tails are over-represented."""
    rng = np.random.default_rng(seed)
    count = 512 if structure.vectorised else max(96, structure.plate_size)
    noise = random_noise(structure, count, rng)
    return np.where(rng.random(noise.shape) < 0.2, 2.5 * noise, noise).clip(-4, 4)


def as_tensors(values: Values) -> dict[str, Tensor]:
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def batches(array: np.ndarray, size: int) -> list[np.ndarray]:
    """Consecutive parts of at most this size, and of at least 1."""
    size = max(size, 1)
    return [array[start : start + size] for start in range(0, len(array), size)]


def stacked(parts: Iterable[Tensor]) -> Tensor:
    """Tensors that broadcast together, along a new last axis."""
    return torch.stack(torch.broadcast_tensors(*parts), -1)


def rows_of(noise: Noise, rows: slice) -> Tensor:
    """Some rows of the noise, along a last axis."""
    parts = [noise.get(row, ZERO) for row in range(rows.start, rows.stop)]
    if len(parts) > 1:
        return stacked(parts)
    if parts:
        return parts[0][..., None]
    return NOTHING


def answer(
    site: Site,
    layout: SiteLayout,
    coupling: Coupling,
    noise: Tensor,
    forced: Tensor,
    settled: bool,
    kinds: Collection[str],
) -> tuple[Tensor, dict[Question, Tensor]]:
    """A site's value in one run of the program, and the answers to the ``kinds`` of question.

    ``forced`` is the intervention on the site, if any, and ``settled`` says that it sets every
    component for everyone.
    """
    if coupling.width:
        noise = layout.unflatten(noise, (*coupling.components, coupling.width))
    natural = NOTHING
    if not settled or _NATURAL.intersection(kinds):
        value = natural = coupling.forward(noise)
    if settled:
        value = layout.unflatten(forced, coupling.shape)
    elif forced.numel():
        forced = layout.unflatten(forced, natural.shape)
        value = torch.where(forced.isnan(), natural, forced)
    value = value.to(site.dtype)
    answers = {}
    for kind in kinds:
        if kind in ANSWERS and (coupling.width or kind not in ("steps", "log_prob", "noise")):
            answered = ANSWERS[kind](coupling, noise, natural if kind in _NATURAL else value)
            answers[site.name, kind] = layout.flatten(answered).double()
    if "checks" in kinds:
        for argument, valid in coupling.checks().items():
            answers[site.name, argument] = valid.expand(layout.plate_size, 1)
    return value, answers

"""Definition 2: a structural causal model, as one mechanism x = f(parents, u; theta) for each site.

Every array may have any leading axes, and they broadcast: people, groups, draws of the parameters.
Noise is standard normal, and is given by row; a row that is left out is 0. Values are float64, with
a last axis for a site's components. NaN in an intervention leaves that component alone.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.scm.couplings.base import REACH, Coupling
from causalexempt.scm.values.broadcasting import in_chunks, in_plates, over_axes
from causalexempt.scm.values.isolation import InvalidWorldError, guarded
from causalexempt.scm.values.sites import Column, Latent, Site, SiteLayout, Values
from causalexempt.scm.values.symbols import compact

if TYPE_CHECKING:
    from causalexempt.scm.structure.abduction import AbductionPlan

Noise = Mapping[int, Tensor]
Tensors = Mapping[str, Tensor]
# A site, and what is asked of it: a key of ANSWERS.
Question = tuple[str, str]

_CELLS_PER_CHUNK = 2**24
_ZERO, NOTHING = torch.zeros((), dtype=torch.float64), torch.zeros(0, dtype=torch.float64)

# What may be asked of a site, from its coupling, its noise and its value. Its "natural" value is
# what its own mechanism gives, even where an intervention sets it. ``Coupling`` explains the rest.
ANSWERS: dict[str, Callable[[Coupling, Tensor, Tensor], Tensor]] = {
    "value": lambda coupling, noise, value: value,
    "natural": lambda coupling, noise, value: coupling.forward(noise),
    "noise": lambda coupling, noise, value: coupling.inverse(value, noise),
    "fingerprint": lambda coupling, noise, value: coupling.fingerprint(noise),
    "log_prob": lambda coupling, noise, value: coupling.log_prob(value),
    "steps": lambda coupling, noise, value: coupling.steps(),
}
_NOISY = {"natural", "noise", "fingerprint"}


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


@dataclass(frozen=True)
class StructuralModel:
    """The mechanisms of the sites and the priors of the parameters, causes first.

    Attributes
    ----------
    parameters
        A value for each parameter, which a ``theta`` overrides.
    fixed
        The sites and parameters that are set for everyone.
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

    @property
    def latents(self) -> list[Latent]:
        """The latents of all sites, those behind the protected sites included."""
        return [latent for site in self.sites.values() for latent in site.latents]

    @property
    def noise_size(self) -> int:
        return max((site.rows.stop for site in self.sites.values()), default=0)

    @property
    def chunk(self) -> int:
        """How many people to evaluate at a time, so that memory stays small."""
        if not self.vectorised:
            return max(256, self.plate_size)
        sizes = (site.size + (site.levels or 0) for site in self.sites.values())
        people = max(_CELLS_PER_CHUNK // (self.noise_size + sum(sizes)), 2**9)
        return max(min(people, 2**17) // self.plate_size, 1) * self.plate_size

    def simulate(
        self, noise: Noise, theta: Tensors, do: Tensors, sites: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """The value of each site, or of some."""
        names = self.sites if sites is None else sites
        found = self.evaluate(noise, theta, do, [(name, "value") for name in names])
        return {name: value for (name, _), value in found.items()}

    def log_density(
        self, values: Tensors, theta: Tensors, sites: Collection[str], noise: Noise
    ) -> dict[str, Tensor]:
        """The log density ``(..., latent)`` of some sites' values, given their parents.

        A parent that ``values`` lacks follows from the noise.
        """
        found = self.evaluate(noise, theta, values, [(name, "log_prob") for name in sites])
        return {name: value for (name, _), value in found.items()}

    def abduct(
        self, evidence: Tensors, theta: Tensors, noise: Noise, plan: AbductionPlan
    ) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
        """Turn prior noise into noise that gives the evidence, with log weights by site.

        A weight is the density of the evidence, given the noise that the plan leaves as it was.
        """
        noise, weights = plan.solve(self, noise, theta, evidence)
        names = dict.fromkeys(name for name, _ in plan.inverted)
        asked = [(name, kind) for name in names for kind in ("log_prob", "noise")]
        found = self.evaluate(noise, theta, evidence, asked)
        for site in (self.sites[name] for name in names):
            width = len(site.latents[0].rows)
            inverted = found[site.name, "noise"]
            terms = found[site.name, "log_prob"].nan_to_num(-torch.inf, 1e3, -torch.inf)
            own = [index // site.span for name, index in plan.inverted if name == site.name]
            seen = ~evidence[site.name][..., :: site.span].isnan()
            weight = torch.where(seen, terms, 0)[..., sorted(set(own))].sum(-1)
            # Past the noise's reach, another value would silently stand in for this one.
            beyond = (weight < -600) & (inverted.abs() == REACH).any(-1)
            weights[site.name] = weight.masked_fill(beyond, -torch.inf) + weights.get(site.name, 0)
            for latent in set(own):
                replaced = seen[..., latent] & (weights[site.name] > -torch.inf)
                for offset, row in enumerate(site.latents[latent].rows, latent * width):
                    noise[row] = torch.where(replaced, inverted[..., offset], noise.get(row, 0.0))
        return noise, weights

    def evaluate(
        self,
        noise: Noise,
        theta: Tensors,
        do: Tensors,
        asked: Iterable[Question],
        checked: bool = False,
    ) -> dict[Question, Tensor]:
        """Answer questions about some sites, computing only what those depend on.

        If ``checked``, it also says whether each argument of each distribution was valid.
        """
        kinds: dict[str, list[str]] = {}
        for name, kind in asked:
            kinds.setdefault(name, []).append(kind)
        with guarded(torch.is_grad_enabled()):
            found = self._evaluate(noise, {**self.parameters, **theta}, do, kinds, checked)
        for name, own in kinds.items():
            # Nobody here has the site, since it is in another branch of the program.
            for kind in (kind for kind in own if (name, kind) not in found):
                site = self.sites[name]
                sizes = {"log_prob": len(site.latents), "noise": site.rows.stop - site.rows.start}
                size = len(site.latents) if kind == "steps" else sizes.get(kind, site.size)
                found[name, kind] = _ZERO.expand(size) + torch.nan
        return found

    def _evaluate(
        self, noise: Noise, theta: Tensors, do: Tensors, kinds: dict[str, list[str]], checked: bool
    ) -> dict[Question, Tensor]:
        needed, plans = set(kinds), []
        for name in reversed(list(self.sites)):
            if name in needed:
                settled = name in do and not do[name].isnan().any()
                own = [kind for kind in kinds.get(name, ()) if kind != "value"]
                own += ["checks"] if checked and name not in do else []
                if own or not settled:
                    needed.update(self.mechanisms[name].parents)
                    plans.append((name, settled, own if settled else [*own, "value"]))
        found: dict[Question, Tensor] = {}
        values = dict(do)
        for name, settled, own in reversed(plans):
            mechanism, site = self.mechanisms[name], self.sites[name]
            wants_noise = not settled or _NOISY.intersection(own)
            people = [rows_of(noise if wants_noise else {}, site.rows), do.get(name, NOTHING)]
            people += [values[parent] for parent in mechanism.parents]
            shared = [(theta[key], self.parameters[key].ndim) for key in mechanism.parameters]
            run = partial(self._site, mechanism, settled, own)
            if self.plate_size == 1:
                found |= over_axes(run, people, shared)
            else:
                found |= in_plates(run, people, shared, self.plate_size)
            if not settled:
                values[name] = found.pop((name, "value"))
        return found | {(n, "value"): values[n] for n, own in kinds.items() if "value" in own}

    def _site(
        self, mechanism: Mechanism, settled: bool, kinds: list[str], *inputs: Tensor
    ) -> dict[Question, Tensor]:
        noise, given, *others = inputs
        for index, parent in enumerate(map(self.sites.__getitem__, mechanism.parents)):
            value = parent.layout.unflatten(others[index], parent.program_shape)
            others[index] = value.to(parent.dtype)
        assert mechanism.coupling is not None
        site, coupling = (
            self.sites[mechanism.name],
            mechanism.coupling(mechanism.distribution(*others)),
        )
        return answer(site, site.layout, coupling, noise, given, settled, kinds)[1]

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
            needed.update(self.mechanisms[name].parents if name in needed else ())
        return [latent for latent in latents if latent.site in needed or not self.traced]

    def run(
        self,
        noise: Any,
        do: Values,
        want: Collection[str],
        theta: Values | None = None,
        watch: Mapping[str, Callable[[np.ndarray], None]] | None = None,
    ) -> Values:
        """``simulate`` for NumPy arrays, refusing any impossible distribution on the way.

        NaN marks a site that a person lacks. ``watch`` is shown the steps that some sites meet.
        """
        found = self.ask(noise, do, [(name, "value") for name in want], theta, watch)
        return {name: value for (name, _), value in found.items()}

    def natural(self, noise: Any, do: Values, columns: Collection[Column]) -> np.ndarray:
        """What each column's own mechanism gives, even if ``do`` sets it: ``(..., column)``."""
        found = self.ask(noise, do, dict.fromkeys((name, "natural") for name, _ in columns))
        return np.stack([found[name, "natural"][..., index] for name, index in columns], -1)

    def condition(
        self, evidence: Values, noise: Any, plan: AbductionPlan, theta: Values | None = None
    ) -> tuple[dict[int, np.ndarray], Values]:
        """``abduct`` for NumPy arrays. It returns only the rows of the noise that it changes."""

        def work(noise: Noise, theta: Tensors, evidence: Tensors) -> dict[Any, Tensor]:
            rows, weights = self.abduct(evidence, theta, noise, plan)
            changed = {row: own for row, own in rows.items() if own is not noise.get(row)}
            return {key: own[..., None] for key, own in (*changed.items(), *weights.items())}

        found = self.in_chunks(work, noise, theta or {}, evidence)
        weights = {name: found.pop(name)[..., 0] for name in self.sites if name in found}
        return {row: own[..., 0] for row, own in found.items()}, weights

    def ask(
        self,
        noise: Any,
        do: Values,
        asked: Collection[Question],
        theta: Values | None = None,
        watch: Mapping[str, Callable[[np.ndarray], None]] | None = None,
    ) -> dict[Question, np.ndarray]:
        """``evaluate`` for NumPy arrays, a chunk at a time, over the grid that the inputs span."""
        watch = {name: see for name, see in (watch or {}).items() if name not in do}
        checked = any(kind == "value" for _, kind in asked)

        def work(noise: Noise, theta: Tensors, do: Tensors) -> dict[Question, Tensor]:
            found = self.evaluate(
                noise, theta, do, [*asked, *((n, "steps") for n in watch)], checked
            )
            for (name, kind), tensor in found.items():
                if kind == "steps":
                    watch[name](compact(tensor.numpy()))
                elif kind not in ANSWERS and (compact(tensor.numpy()) == 0).any():
                    raise InvalidWorldError(
                        f"Site {name!r} gets an impossible {kind!r} for some people: a negative "
                        "or NaN entry, or one out of range. Check its table or formula."
                    )
            return {key: found[key] for key in asked}

        return self.in_chunks(work, noise, theta or {}, do)

    def in_chunks(
        self, work: Callable[..., Mapping[Any, Tensor]], noise: Any, theta: Values, do: Values
    ) -> dict[Any, np.ndarray]:
        """Apply ``work(noise, theta, do)`` to NumPy arrays. Noise may be a matrix of all rows."""
        rows = noise if isinstance(noise, Mapping) else dict(enumerate(noise))
        inputs: list[dict[Any, Any]] = [
            {row: (own, 0) for row, own in rows.items()},
            {name: (own, self.parameters[name].ndim) for name, own in theta.items()},
            {name: (own, 1) for name, own in do.items()},
        ]
        return in_chunks(work, inputs, () if rows is noise else noise.shape[1:], self.chunk)


def rows_of(noise: Noise, rows: slice) -> Tensor:
    """Some rows of the noise, along a last axis."""
    parts = [noise.get(row, _ZERO) for row in range(rows.start, rows.stop)]
    if len(parts) > 1:
        return torch.stack(torch.broadcast_tensors(*parts), -1)
    return parts[0][..., None] if parts else NOTHING


def answer(
    site: Site,
    layout: SiteLayout,
    coupling: Coupling,
    noise: Tensor,
    given: Tensor,
    settled: bool,
    kinds: Collection[str],
) -> tuple[Tensor, dict[Question, Tensor]]:
    """A site's value in one run of the program, and the answers to the ``kinds`` of question.

    ``given`` is the intervention on the site, if any, and ``settled`` says that it sets every
    component for everyone.
    """
    if coupling.width:
        noise = layout.unflatten(noise, (*coupling.components, coupling.width))
    if settled:
        value = layout.unflatten(given, coupling.shape)
    else:
        value = coupling.forward(noise)
        if given.numel():
            given = layout.unflatten(given, value.shape)
            value = torch.where(given.isnan(), value, given)
    value = value.to(site.dtype)
    found = {
        (site.name, kind): layout.flatten(ANSWERS[kind](coupling, noise, value)).double()
        for kind in kinds
        if kind in ANSWERS and (coupling.width or kind not in ("steps", "log_prob", "noise"))
    }
    for argument, valid in coupling.checks().items() if "checks" in kinds else ():
        found[site.name, argument] = valid.expand(layout.plate_size, 1)
    return value, found

"""Draws that were sampled elsewhere, checked against a model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import MCMC
from pyro.infer.autoguide import AutoGuide

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.generators import borrowed_generators
from causalexempt.inference.draws.containers import mcmc_diagnostics
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations, read_observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.roles.assumptions import constant_notes
from causalexempt.scm.roles.building import on_table
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.columns import as_array
from causalexempt.scm.values.isolation import guarded

FEWEST_DRAWS = 8
_FROM_A_GUIDE = 1000
_CHECKED_ONE_BY_ONE = 64


def imported(
    model: Model, draws: Any, data: Any, counts: str | None, seed: int
) -> tuple[FitRecord, Model]:
    if not model.free_parameters:
        raise CausalExemptError(
            "This SCM has no parameters to take draws of. Name them with parameters=, name the "
            "plate of people with plate=, or give inputs=."
        )
    observations = Observations({}, np.zeros(0))
    if data is not None:
        observations = read_observations(model, data, counts)
        model = on_table(model, observations.values, observations.counts)
    found, chained, statistics = _unpacked(model, draws, seed)
    if absent := [name for name in model.free_parameters if name not in found]:
        raise CausalExemptError(
            f"draws has no site {absent[0]!r}; it has {quoted(found)}. Add its draws, or set it "
            f"with scm.do({{{absent[0]!r}: value}})."
        )
    parameters = {
        name: _shaped(model, name, found[name], chained) for name in model.free_parameters
    }
    first, shape = (name := model.free_parameters[0]), parameters[name].shape[:2]
    for name, own in parameters.items():
        if own.shape[:2] != shape or np.prod(shape) < FEWEST_DRAWS:
            raise CausalExemptError(
                f"draws has {np.prod(own.shape[:2]):,} of {name!r} and {np.prod(shape):,} of "
                f"{first!r}. Give as many of each, and {FEWEST_DRAWS} or more."
            )
    statistics = {n: own for n, own in statistics.items() if own.shape == shape}
    statistics.setdefault("lp", np.full(shape, np.nan))
    notes = [*observations.notes, *constant_notes(model)]
    if unused := [name for name in found if name not in parameters]:
        notes.append(f"Draws of {quoted(unused)} were not used, since they are not parameters.")
    diagnostics = Diagnostics()
    if chained:
        diagnostics = mcmc_diagnostics(
            parameters, statistics.setdefault("diverging", np.zeros(shape, bool))
        )
    else:
        notes.append("These draws came with no chains, so nothing here has checked their fit.")
    record = FitRecord(
        parameters, statistics, observations, diagnostics, "imported", seed, tuple(notes)
    )
    _check_supports(model, record)
    for problem in diagnostics.problems:
        warn(problem)
    return record, model


def _unpacked(
    model: Model, draws: Any, seed: int
) -> tuple[dict[str, np.ndarray], bool | None, dict[str, np.ndarray]]:
    """The draws, whether their first axis is the chain (None if unknown), and statistics."""
    if isinstance(draws, MCMC):
        try:
            found = {
                name: _numbers(own, name)
                for name, own in draws.get_samples(group_by_chain=True).items()
            }
        except (AttributeError, TypeError):
            raise CausalExemptError(
                "draws: this MCMC has no samples. Call its run first."
            ) from None
        chains, length = next(iter(found.values())).shape[:2]
        diverging = np.zeros((chains, length), bool)
        reported = draws.diagnostics().get("divergences", {}) if length >= FEWEST_DRAWS else {}
        for chain, places in enumerate(reported.values()):
            diverging[chain, places] = True
        return found, True, {"diverging": diverging}
    if hasattr(draws, "posterior") or hasattr(draws, "data_vars"):
        group, stats = getattr(draws, "posterior", draws), getattr(draws, "sample_stats", {})
        if not {"chain", "draw"} <= set(group.dims):
            raise CausalExemptError("draws needs the dimensions 'chain' and 'draw', as ArviZ has.")
        named = {name.replace("/", "|"): name for name in model.free_parameters}
        found = {
            named.get(name, name): own.transpose("chain", "draw", ...).to_numpy()
            for name, own in group.data_vars.items()
        }
        return (
            found,
            True,
            {n: stats[n].to_numpy() for n in ("lp", "diverging", "energy") if n in stats},
        )
    if isinstance(draws, Mapping):
        return {name: _numbers(own, name) for name, own in draws.items()}, None, {}
    if callable(draws):
        return _from_guide(model, draws, seed), False, {}
    raise CausalExemptError(
        "draws takes a dict of tensors, a Pyro MCMC, a guide or ArviZ's container, not "
        f"{type(draws).__name__}."
    )


def _numbers(draws: Any, name: str) -> np.ndarray:
    array = (
        draws.detach().cpu().numpy() if isinstance(draws, torch.Tensor) else as_array(draws, name)
    )
    if array.dtype.kind not in "iufb":
        raise CausalExemptError(f"draws of {name!r} must be numbers.")
    return array.astype(float)


def _from_guide(model: Model, guide: Any, seed: int) -> dict[str, np.ndarray]:
    """A guide takes the program's arguments. It runs as it was trained, in the user's own dtype."""
    source, call = model.source, guide
    if isinstance(guide, AutoGuide) and guide.prototype_trace is None:
        raise CausalExemptError("draws: this guide has never been run. Train it with SVI first.")
    if isinstance(source, Source) and not isinstance(guide, AutoGuide):
        call = partial(guide, *source.args, **source.kwargs)
        if (inputs := source.inputs) is not None:
            single = {
                n: torch.get_default_dtype() if own.is_floating_point else own
                for n, own in inputs.dtypes.items()
            }
            call = partial(
                call,
                **inputs.arguments_for({n: own.to(single[n]) for n, own in inputs.table.items()}),
            )
    store, traces = pyro.get_param_store(), []
    with borrowed_generators(seed % 2**32), store.scope(store.get_state()), torch.no_grad():
        for _ in range(_FROM_A_GUIDE):
            try:
                nodes = pyro.poutine.trace(call).get_trace().nodes
            except Exception as error:
                raise CausalExemptError(
                    f"draws: the guide raised {type(error).__name__}: {error}. Draw from it with "
                    "pyro.infer.Predictive, and pass that dict."
                ) from error
            traces.append({n: nodes[n]["value"] for n in model.free_parameters if n in nodes})
    return {name: _numbers(torch.stack([own[name] for own in traces]), name) for name in traces[0]}


def _shaped(model: Model, name: str, draws: np.ndarray, chained: bool | None) -> np.ndarray:
    """``(chain, draw, *shape)``. Predictive adds axes of length 1, which mean nothing."""
    shape = tuple(model.structure.parameters[name].shape)
    for leading in {True: [2], False: [1], None: [1, 2]}[chained]:
        if draws.ndim >= leading and [n for n in draws.shape[leading:] if n != 1] == [
            n for n in shape if n != 1
        ]:
            return draws.astype(float).reshape(-1, draws.shape[leading - 1], *shape)
    raise CausalExemptError(
        f"draws of {name!r} have the shape {draws.shape}, and that site has the shape {shape}. "
        "Give them as (draw, *shape) or (chain, draw, *shape)."
    )


def _check_supports(model: Model, record: FitRecord) -> None:
    """All draws against a fixed support, and some against one that other parameters move."""
    structure = model.structure

    def check(values: Mapping[str, np.ndarray], name: str, fn: Any) -> None:
        own = torch.tensor(values[name])
        if not (own.isfinite().all() and fn.support.check(own).all()):
            raise CausalExemptError(
                f"Some draws of {name!r} are NaN or outside the support of its prior, "
                f"{fn.support}. Give the values that the program sees, and not the sampler's "
                "unconstrained ones."
            )

    def choose(
        values: Mapping[str, np.ndarray], everything: bool, name: str, fn: Any
    ) -> torch.Tensor:
        check(values, name, fn)
        if everything and not (structure.traced and structure.mechanisms[name].parameters):
            check(record.parameters, name, fn)
        return torch.tensor(values[name])

    with guarded():
        for at, place in enumerate(record.thinned(_CHECKED_ONE_BY_ONE)):
            structure.each_prior(model.free_parameters, partial(choose, record.at(*place), not at))

"""Draws that were sampled elsewhere, checked against a model."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import AutoGuide

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.generators import borrowed_generators
from causalexempt.inference.draws.record import FEWEST_DRAWS, FitRecord, mcmc_diagnostics
from causalexempt.inference.likelihood.observations import Observations, read_observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.roles.assumptions import constant_notes
from causalexempt.scm.roles.building import on_table
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.encoding import as_array
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Values

# These two are limits on work.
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
    samples, leading_axes, statistics = _unpacked(model, draws, seed)
    first = model.free_parameters[0]
    parameters = {}
    for name in model.free_parameters:
        if name not in samples:
            raise CausalExemptError(
                f"draws has no site {name!r}; it has {quoted(samples)}. Add its draws, or set it "
                f"with scm.do({{{name!r}: value}})."
            )
        values = parameters[name] = _shaped(model, name, samples[name], leading_axes)
        shape = parameters[first].shape[:2]
        if values.shape[:2] != shape or prod(shape) < FEWEST_DRAWS:
            raise CausalExemptError(
                f"draws has {prod(values.shape[:2]):,} of {name!r} and {prod(shape):,} of "
                f"{first!r}. Give as many of each, and {FEWEST_DRAWS} or more."
            )
    statistics = {name: values for name, values in statistics.items() if values.shape == shape}
    statistics.setdefault("lp", np.full(shape, np.nan))
    notes = [*observations.notes, *constant_notes(model)]
    unused = [name for name in samples if name not in parameters]
    if unused:
        notes.append(f"Draws of {quoted(unused)} were not used, since they are not parameters.")
    diagnostics = Diagnostics()
    if leading_axes == [2]:
        diverging = statistics.setdefault("diverging", np.zeros(shape, bool))
        diagnostics = mcmc_diagnostics(parameters, diverging)
    else:
        notes.append("These draws came with no chains, so nothing here has checked their fit.")
    record = FitRecord(
        parameters, statistics, observations, diagnostics, "imported", seed, tuple(notes)
    )
    with guarded():
        for place in record.thinned(_CHECKED_ONE_BY_ONE):
            model.structure.each_prior(parameters, partial(_supported, model, record, place))
    for problem in diagnostics.problems:
        warn(problem)
    return record, model


def _unpacked(model: Model, draws: Any, seed: int) -> tuple[Mapping, list[int], Values]:
    """Each site's draws, how many axes may come before its own, and the sampler's statistics."""
    if isinstance(draws, pyro.infer.MCMC):
        samples = draws.get_samples(group_by_chain=True)
        if not samples:
            raise CausalExemptError("draws: this MCMC has no samples. Call its run first.")
        diverging = np.zeros((draws.num_chains, draws.num_samples), bool)
        if draws.num_samples >= FEWEST_DRAWS:
            for chain, places in enumerate(draws.diagnostics().get("divergences", {}).values()):
                diverging[chain, places] = True
        return samples, [2], {"diverging": diverging}
    group = getattr(draws, "posterior", draws)
    if hasattr(group, "data_vars"):
        if not {"chain", "draw"} <= set(group.dims):
            raise CausalExemptError("draws needs the dimensions 'chain' and 'draw', as ArviZ has.")
        sites = {name.replace("/", "|"): name for name in model.free_parameters}
        samples = {
            sites.get(name, name): variable.transpose("chain", "draw", ...)
            for name, variable in group.data_vars.items()
        }
        stats = getattr(draws, "sample_stats", {})
        names = [name for name in ("lp", "diverging", "energy") if name in stats]
        return samples, [2], {name: stats[name].values for name in names}
    if isinstance(draws, Mapping):
        return draws, [1, 2], {}
    if callable(draws):
        return _from_guide(model, draws, seed), [1], {}
    raise CausalExemptError(
        "draws takes a dict of tensors, a Pyro MCMC, a guide or ArviZ's container, not "
        f"{type(draws).__name__}."
    )


def _from_guide(model: Model, guide: Any, seed: int) -> Mapping:
    """A guide takes the program's arguments. It runs as it was trained, in the user's own dtype."""
    source = model.program
    if isinstance(guide, AutoGuide):
        if guide.prototype_trace is None:
            raise CausalExemptError(
                "draws: this guide has never been run. Train it with SVI first."
            )
    elif source:
        guide = partial(guide, *source.args, **source.kwargs)
        if source.inputs is not None:
            table = {}
            for name, column in source.inputs.table.items():
                dtype = source.inputs.dtypes[name]
                table[name] = column.to(
                    torch.get_default_dtype() if dtype.is_floating_point else dtype
                )
            guide = partial(guide, **source.inputs.arguments_for(table))
    store = pyro.get_param_store()
    predictive = pyro.infer.Predictive(
        guide, num_samples=_FROM_A_GUIDE, return_sites=model.free_parameters
    )
    with borrowed_generators(seed % 2**32), store.scope(store.get_state()):
        try:
            return predictive()
        except Exception as error:
            raise CausalExemptError(
                f"draws: the guide raised {type(error).__name__}: {error}. Draw from it with "
                "pyro.infer.Predictive, and pass that dict."
            ) from error


def _shaped(model: Model, name: str, draws: Any, leading_axes: list[int]) -> np.ndarray:
    """``(chain, draw, *shape)``. Predictive adds axes of length 1, which mean nothing."""
    if isinstance(draws, torch.Tensor):
        draws = draws.numpy(force=True)
    draws = as_array(draws, name)
    if draws.dtype.kind not in "iufb":
        raise CausalExemptError(f"draws of {name!r} must be numbers.")
    example = model.structure.parameters[name]
    for leading in leading_axes:
        sizes = tuple(size for size in draws.shape[leading:] if size != 1)
        if draws.ndim >= leading and sizes == example.squeeze().shape:
            return draws.astype(float).reshape(-1, draws.shape[leading - 1], *example.shape)
    raise CausalExemptError(
        f"draws of {name!r} have the shape {draws.shape}, and that site has the shape "
        f"{tuple(example.shape)}. Give them as (draw, *shape) or (chain, draw, *shape)."
    )


def _supported(
    model: Model, record: FitRecord, place: tuple[int, int], name: str, prior: Any
) -> torch.Tensor:
    """The parameter's value in one draw, if it is in the prior's support.

    All draws are checked along with the first, unless other parameters may move the support.
    """
    draws = record.parameters[name]
    moves = model.structure.traced and model.structure.mechanisms[name].parameters
    checked = torch.tensor(draws[place] if moves or any(place) else draws)
    if not (checked.isfinite().all() and prior.support.check(checked).all()):
        raise CausalExemptError(
            f"Some draws of {name!r} are NaN or outside the support of its prior, "
            f"{prior.support}. Give the values that the program sees, and not the sampler's "
            "unconstrained ones."
        )
    return torch.tensor(draws[place])

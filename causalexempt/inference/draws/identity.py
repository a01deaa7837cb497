"""Whether an SCM is the one that was fitted, told without storing its code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from causalexempt.errors import quoted
from causalexempt.inference.draws.record import FitRecord
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.ancestry import with_ancestors
from causalexempt.scm.values.isolation import InvalidWorldError

_PEOPLE = 32


def identify(record: FitRecord, model: Model) -> dict[str, Any]:
    """Plain data on each site behind the fitted columns, with what it gives a few people."""
    seen = set(record.observations.values or model.sites)
    behind = with_ancestors(model.graph, seen)
    names = [name for name in model.sites if name in behind]
    structure = model.with_parameters(record.centre).structure
    noise = np.random.default_rng(0).standard_normal((structure.noise_size, _PEOPLE)).round(3)
    values = structure.run(noise, {}, names)
    return {
        name: {
            **_outline(model, name),
            "noise": noise[model.sites[name].rows].tolist(),
            "values": np.where(np.isfinite(values[name]), values[name], None).tolist(),  # type: ignore[call-overload]
        }
        for name in names
    }


def difference(record: FitRecord, sites: Mapping[str, Any] | None, model: Model) -> str | None:
    """The first way in which ``model`` is not the one that ``identify`` described, if any."""
    for name, draws in record.parameters.items():
        if name not in model.structure.parameters:
            return f"it has no parameter {name!r}"
        if (shape := tuple(model.structure.parameters[name].shape)) != draws.shape[2:]:
            return f"its parameter {name!r} has the shape {shape}, not {draws.shape[2:]}"
    if extra := [name for name in model.free_parameters if name not in record.parameters]:
        return f"the file has no draws of {quoted(extra)}"
    for name in [*record.observations.values, *(sites or ())]:
        if name not in model.sites:
            return f"it has no site {name!r}"
    for name, values in record.observations.values.items():
        if (size := model.sites[name].size) != values.shape[1]:
            return f"its site {name!r} holds {size} numbers, not {values.shape[1]}"
    for name, saved in (sites or {}).items():
        for aspect, own in _outline(model, name).items():
            if own != saved[aspect]:
                return f"its site {name!r} has the {aspect} {own!r}, not {saved[aspect]!r}"
    return _behaviour(model.with_parameters(record.centre), sites) if sites else None


def _outline(model: Model, name: str) -> dict[str, Any]:
    site = model.sites[name]
    return {
        "shape": list(site.shape),
        "level count": site.levels,
        "levels": [str(label) for label in model.levels.get(name, ())],
    }


def _behaviour(model: Model, sites: Mapping[str, Any]) -> str | None:
    expected = {name: np.array(saved["values"], float) for name, saved in sites.items()}
    noise = np.zeros((model.structure.noise_size, len(next(iter(expected.values())))))
    held = {}
    for name, saved in sites.items():
        site = model.sites[name]
        if len(noise[site.rows]) == len(saved["noise"]):
            noise[site.rows] = np.reshape(saved["noise"], noise[site.rows].shape)
        elif site.levels:
            # Another coupling takes other noise, and fits the same data equally well.
            held[name] = expected[name]
    try:
        values = model.structure.run(noise, held, list(sites))
    except InvalidWorldError as error:
        return f"it cannot run on the saved parameters ({error})"
    for name, value in values.items():
        finite = np.where(np.isfinite(value), value, np.nan)
        margin = 1e-5 * np.abs(np.nan_to_num(expected[name])).max()
        if not np.allclose(finite, expected[name], rtol=0, atol=margin, equal_nan=True):
            return f"its site {name!r} gives other values from the same parameters and noise"
    return None

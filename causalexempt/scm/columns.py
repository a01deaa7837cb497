"""Between the numbers that a program computes with and the columns that users see."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.precision import as_typed
from causalexempt.scm.sites import Site, Values

Levels = Mapping[str, tuple[Hashable, ...]]


def as_levels(levels: Mapping[str, Sequence[Hashable]] | None, sites: Mapping[str, Site]) -> Levels:
    if levels is not None and not isinstance(levels, Mapping):
        raise CausalExemptError('levels takes a dict such as {"sex": ["F", "M"]}.')
    check_known(levels or {}, list(sites), kind="site", argument="levels")
    checked = {}
    for name, labels in (levels or {}).items():
        listed = pd.api.types.is_list_like(labels, allow_sets=False) and not isinstance(
            labels, Mapping
        )
        if not listed or not all(map(np.isscalar, labels)) or len(set(labels)) != len(labels):
            raise CausalExemptError(
                f"levels[{name!r}] must list a different label for each code 0, 1, 2, ..."
            )
        if len(labels) < (sites[name].levels or 0):
            raise CausalExemptError(
                f"Site {name!r} has {sites[name].levels} levels, but levels= lists {len(labels)}."
            )
        checked[name] = tuple(pd.Index(labels).tolist())
    return checked


def to_frame(values: Values, sites: Mapping[str, Site], levels: Levels) -> pd.DataFrame:
    """A column for each component, with labels in place of codes and integers as integers."""
    return pd.DataFrame(
        {
            column: _decode(sites[name], array[:, index], levels.get(name))
            for name, array in values.items()
            for index, column in enumerate(sites[name].columns)
        },
        copy=True,
    )


def recorded(site: Site, numbers: np.ndarray) -> np.ndarray:
    """A site's numbers as a table would hold them, which is how users and predictors see them."""
    return numbers if site.least_whole is None else np.maximum(numbers.round(), site.least_whole)


def _decode(site: Site, numbers: np.ndarray, labels: tuple[Hashable, ...] | None) -> Any:
    present, numbers = ~np.isnan(numbers), recorded(site, numbers)
    if labels is None:
        if not (site.discrete and present.all() and (numbers == np.round(numbers)).all()):
            return numbers
        return numbers.astype(bool if site.dtype == torch.bool else np.int64)
    codes = np.where(present, numbers, -1).astype(np.int64)
    if (stray := present & ((codes != numbers) | (codes < 0) | (codes >= len(labels)))).any():
        raise CausalExemptError(
            f"Site {site.name!r} takes the value {numbers[stray][0]:g}, but levels= labels only "
            f"the codes 0 to {len(labels) - 1}."
        )
    column = pd.Categorical.from_codes(codes, list(labels))
    return column if any(isinstance(label, str) for label in labels) else np.asarray(column)


def as_array(given: Any, what: str) -> np.ndarray:
    if isinstance(given, torch.Tensor):
        given = as_typed(given)[0] if given.dtype == torch.float32 else given.detach()
    try:
        return np.asarray(given)
    except ValueError:
        raise CausalExemptError(f"{what} has rows of unequal length: {given!r}.") from None


def encode(site: Site, given: Any, levels: Levels) -> np.ndarray:
    """Turn labels or numbers into the site's numbers, in the same shape. Missing ones are NaN."""
    array = as_array(given, f"The value for {site.name!r}")
    labels = levels.get(site.name)
    if labels is not None:
        numbers = _codes(
            site, np.asarray(given, object) if array.dtype.kind == "U" else array, labels
        )
    else:
        flat = pd.Series(array.ravel())
        numbers = pd.to_numeric(flat, errors="coerce").to_numpy(float, na_value=np.nan)
        if (stray := np.isnan(numbers) & flat.notna()).any():
            raise CausalExemptError(
                f"Site {site.name!r} takes numbers, not {flat[stray].iloc[0]!r}. To use labels, "
                "list them in levels=."
            )
    highest = 1 if site.dtype == torch.bool else (site.levels or np.inf) - 1
    whole = site.dtype != torch.float64 or site.levels is not None
    outside = np.isinf(numbers) | (whole & (numbers > np.floor(numbers)))
    if highest < np.inf:
        outside |= (numbers < 0) | (numbers > highest)
    if outside.any():
        allowed = f"0 to {highest}" if highest < np.inf else "whole" if whole else "finite"
        raise CausalExemptError(
            f"Site {site.name!r} cannot be {numbers[outside][0]:g}: its values are {allowed}."
        )
    return numbers.reshape(array.shape)


def encode_one(site: Site, given: Any, levels: Levels) -> np.ndarray:
    """The value of an intervention, in the site's shape."""
    return broadcast_value(site.name, encode(site, given, levels), site.shape)


def broadcast_value(name: str, numbers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if np.isnan(numbers).any():
        raise CausalExemptError(f"do: the value for {name!r} is missing or NaN.")
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        raise CausalExemptError(
            f"do: {name!r} has the shape {shape}, not {numbers.shape}."
        ) from None


def _codes(site: Site, array: np.ndarray, labels: tuple[Hashable, ...]) -> np.ndarray:
    lookup: dict[Hashable, int] = {label: code for code, label in enumerate(labels)}
    if all(isinstance(label, str) for label in labels):
        lookup |= {code: code for code in range(len(labels))}
    index, seen = pd.factorize(array.ravel())
    for value in seen.tolist():
        if value not in lookup:
            raise CausalExemptError(
                f"Site {site.name!r} has no level {value!r}. Its levels are {quoted(labels)}."
            )
    return np.array([*(lookup[value] for value in seen.tolist()), np.nan])[index]

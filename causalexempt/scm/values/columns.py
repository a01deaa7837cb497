"""Between the numbers that a program computes with and the columns that users see."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.values.precision import as_typed
from causalexempt.scm.values.sites import Site, Values, split_by_site
from causalexempt.tables.columns import UNKNOWN, Column
from causalexempt.tables.dtypes import typed_like
from causalexempt.tables.options import FrameSpelling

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
        if (
            not listed
            or not all(map(pd.api.types.is_scalar, labels))
            or len(set(labels)) != len(labels)
        ):
            raise CausalExemptError(
                f"levels[{name!r}] must list a different label for each code 0, 1, 2, ..."
            )
        if len(labels) < (sites[name].levels or 0):
            raise CausalExemptError(
                f"Site {name!r} has {sites[name].levels} levels, but levels= lists {len(labels)}."
            )
        checked[name] = tuple(pd.Index(labels).tolist())
    return checked


@dataclass(frozen=True)
class Columns:
    """Some sites as a table shows them. ``dtypes`` are those of the table that was fitted."""

    sites: Mapping[str, Site]
    levels: Levels
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    blanks: Mapping[str, tuple[str, float]] = field(default_factory=dict)

    @property
    def homes(self) -> dict[str, str]:
        """The site of each column."""
        return {column: name for name, site in self.sites.items() for column in site.columns}

    def only(self, names: Iterable[str]) -> Columns:
        return replace(self, sites={name: self.sites[name] for name in names})

    def frame(self, values: Values, blank: bool = True) -> pd.DataFrame:
        """A column for each component, with labels in place of codes and integers as integers.

        With ``blank``, a cell is missing where the site for that says so.
        """
        values = values | {
            name: np.where(values[indicator] == 1, np.nan, values[name])
            for name, (indicator, _) in self.blanks.items()
            if blank and name in values and indicator in values
        }
        return pd.DataFrame(
            {
                column: self._decoded(self.sites[name], array[:, index])
                for name, array in values.items()
                for index, column in enumerate(self.sites[name].columns)
            },
            copy=True,
        )

    def row_names(self, values: Values) -> list[str]:
        """Such as ``sex=F, race=A``."""
        rows = self.frame(values).astype(object).to_dict("records")
        return [", ".join(f"{name}={value}" for name, value in row.items()) for row in rows]

    def of_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """The frame of all the sites' components, side by side."""
        return self.frame(split_by_site(self.sites, rows))

    def _decoded(self, site: Site, numbers: np.ndarray) -> Any:
        present, numbers = ~np.isnan(numbers), recorded(site, numbers)
        if (labels := self.levels.get(site.name)) is None:
            if not (site.discrete and present.all() and (numbers == np.round(numbers)).all()):
                return numbers
            return numbers.astype(bool if site.dtype == torch.bool else np.int64)
        codes = np.where(present, numbers, -1).astype(np.int64)
        if (stray := present & ((codes != numbers) | (codes < 0) | (codes >= len(labels)))).any():
            raise CausalExemptError(
                f"Site {site.name!r} takes the value {numbers[stray][0]:g}, but levels= labels "
                f"only the codes 0 to {len(labels) - 1}."
            )
        column = pd.Categorical.from_codes(codes, list(labels))
        if all(isinstance(label, Real) for label in labels):
            return np.asarray(column)
        dtype = self.dtypes.get(site.name)
        is_declared = isinstance(dtype, pd.CategoricalDtype)
        return typed_like(pd.Series(column), dtype) if is_declared else column


def recorded(site: Site, numbers: np.ndarray) -> np.ndarray:
    """A site's values as a table would record them: rounded, if its column has whole numbers.

    That is how users and predictors see them.
    """
    return numbers if site.least_whole is None else np.maximum(numbers.round(), site.least_whole)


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
    # A list of words and codes must not become all words.
    cells = np.asarray(given, object) if array.dtype.kind == "U" else array
    column = Column(site.name, pd.Series(cells.ravel()), FrameSpelling())
    return site_numbers(site, column, levels).reshape(array.shape)


def site_numbers(site: Site, column: Column, levels: Levels) -> np.ndarray:
    """A column as the site's numbers, with NaN where it is missing. Words may be given as codes."""
    if (labels := levels.get(site.name)) is not None:
        words = not any(isinstance(label, Real) for label in labels)
        numbers = column.positions(labels, {code: code for code in range(len(labels)) if words})
        if (stray := numbers == UNKNOWN).any():
            raise _refusal(column, stray, "has no level {}. Its levels are", quoted(labels))
    elif (stray := column.not_numbers).any():
        raise _refusal(
            column, stray, "takes numbers, not {}. To use labels, list them in", "levels="
        )
    else:
        numbers = column.numbers()
    highest = 1 if site.dtype == torch.bool else (site.levels or np.inf) - 1
    whole = site.dtype != torch.float64 or site.levels is not None
    outside = np.isinf(numbers) | (whole & (numbers > np.floor(numbers)))
    if highest < np.inf:
        outside |= (numbers < 0) | (numbers > highest)
    if outside.any():
        allowed = f"0 to {highest}" if highest < np.inf else "whole" if whole else "finite"
        raise _refusal(column, outside, "cannot be {}: its values are", allowed)
    if (outside := (numbers < site.limits[0]) | (numbers > site.limits[1])).any():
        low, high = site.limits
        allowed = f"0 to {high:g}" if high < np.inf else "above 0" if low else "0 or more"
        raise _refusal(column, outside, "cannot be {}: its mechanism's values are", allowed)
    return numbers


def _refusal(column: Column, stray: np.ndarray, fault: str, ending: str) -> CausalExemptError:
    row = int(stray.argmax())
    where = f"Row {row}: " if column.raw.name is not None else ""
    [value] = column.raw.iloc[[row]].tolist()
    shown = f"{value:g}" if isinstance(value, float) else repr(value)
    return CausalExemptError(f"{where}Site {column.name!r} {fault.format(shown)} {ending}.")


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

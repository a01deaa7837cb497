"""Between the numbers that a program computes with and the columns that users see."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_list_like, is_scalar

from causalexempt.errors import CausalExemptError, check_known, quoted
from causalexempt.scm.values.precision import as_typed
from causalexempt.scm.values.sites import Site, Values, split_by_site
from causalexempt.tables.columns import UNKNOWN, Column, FrameSpelling
from causalexempt.tables.dtypes import typed_like

# For each site that has labels, the label of each code: as a user lists them, and once checked.
LabelLists = Mapping[str, Sequence[Hashable]]
SiteLabels = Mapping[str, tuple[Hashable, ...]]


def as_levels(levels: LabelLists, sites: Mapping[str, Site]) -> SiteLabels:
    """The argument ``levels``, checked."""
    check_known(levels, list(sites), kind="site", argument="levels")
    for name, labels in levels.items():
        ordered = is_list_like(labels, allow_sets=False) and not isinstance(labels, Mapping)
        if not (ordered and all(map(is_scalar, labels)) and len(set(labels)) == len(labels)):
            raise CausalExemptError(
                f"levels[{name!r}] must list a different label for each code 0, 1, 2, ..."
            )
        if len(labels) < (sites[name].levels or 0):
            raise CausalExemptError(
                f"Site {name!r} has {sites[name].levels} levels, but levels= lists {len(labels)}."
            )
    return {name: tuple(pd.Index(labels).tolist()) for name, labels in levels.items()}


@dataclass(frozen=True)
class SiteColumns:
    """Some sites as a table shows them.

    Attributes
    ----------
    dtypes
        Those of the table that was fitted.
    blanks
        For a site that may be missing, the site that says so, and the value that it then holds.
    """

    sites: Mapping[str, Site]
    levels: SiteLabels
    dtypes: Mapping[str, Any]
    blanks: Mapping[str, tuple[str, float]]

    @property
    def homes(self) -> dict[str, str]:
        """The site of each column."""
        return {column: name for name, site in self.sites.items() for column in site.columns}

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, sites={name: self.sites[name] for name in names})

    def frame(self, values: Values, blank: bool = True) -> pd.DataFrame:
        """A column for each component, with labels in place of codes and integers as integers.

        With ``blank``, a cell is missing where the site for that says so.
        """
        columns = {}
        for name, array in values.items():
            site = self.sites[name]
            if blank and name in self.blanks and (indicator := self.blanks[name][0]) in values:
                array = np.where(values[indicator] == 1, np.nan, array)
            for column, numbers in zip(site.columns, array.T, strict=True):
                columns[column] = self.decoded(site, numbers)
        return pd.DataFrame(columns, copy=True)

    def row_names(self, values: Values) -> list[str]:
        """Such as ``sex=F, race=A``."""
        rows = self.frame(values).astype(object).to_dict("records")
        return [", ".join(f"{name}={value}" for name, value in row.items()) for row in rows]

    def of_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """The frame of all the sites' components, side by side."""
        return self.frame(split_by_site(self.sites, rows))

    def decoded(self, site: Site, numbers: np.ndarray) -> Any:
        """One column of the frame."""
        numbers = recorded(site, numbers)
        labels = self.levels.get(site.name)
        if labels is None:
            if site.discrete and (numbers == numbers.round()).all():
                return numbers.astype(bool if site.dtype == torch.bool else np.int64)
            return numbers
        present = ~np.isnan(numbers)
        codes = np.where(present, numbers, -1).astype(np.int64)
        stray = present & ((codes != numbers) | (codes < 0) | (codes >= len(labels)))
        if stray.any():
            raise CausalExemptError(
                f"Site {site.name!r} takes the value {numbers[stray][0]:g}, but levels= labels "
                f"only the codes 0 to {len(labels) - 1}."
            )
        column = pd.Categorical.from_codes(codes, dtype=_categories(*labels), validate=False)
        if all(isinstance(label, Real) for label in labels):
            return np.asarray(column)
        dtype = self.dtypes.get(site.name)
        if isinstance(dtype, pd.CategoricalDtype):
            return typed_like(pd.Series(column), dtype)
        return column


@lru_cache(maxsize=256, typed=True)
def _categories(*labels: Hashable) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(list(labels))


def recorded(site: Site, numbers: np.ndarray) -> np.ndarray:
    """A site's values as a table would record them: rounded, if its column has whole numbers.

    That is how users and predictors see them.
    """
    if site.least_whole is None:
        return numbers
    return np.maximum(numbers.round(), site.least_whole)


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = as_typed(values)[0] if values.dtype == torch.float32 else values.detach()
    try:
        return np.asarray(values)
    except ValueError:
        raise CausalExemptError(f"{what} has rows of unequal length: {values!r}.") from None


def encode(site: Site, values: Any, levels: SiteLabels) -> np.ndarray:
    """Turn labels or numbers into the site's numbers, in the same shape. Missing ones are NaN."""
    cells = as_array(values, f"The value for {site.name!r}")
    if cells.dtype.kind == "U":
        # A list of words and codes must not become all words.
        cells = np.asarray(values, object)
    column = Column(site.name, pd.Series(cells.ravel()), FrameSpelling())
    return site_numbers(site, column, levels).reshape(cells.shape)


def site_numbers(site: Site, column: Column, levels: SiteLabels) -> np.ndarray:
    """A column as the site's numbers, with NaN where it is missing. Words may be given as codes."""

    def refuse(stray: np.ndarray, fault: str, allowed: object = "") -> None:
        if stray.any():
            row = stray.argmax()
            where = "" if column.raw.name is None else f"Row {row}: "
            [cell] = column.raw.iloc[[row]].tolist()
            shown = f"{cell:g}" if isinstance(cell, float) else repr(cell)
            raise CausalExemptError(f"{where}Site {column.name!r} {fault.format(shown, allowed)}.")

    labels = levels.get(site.name)
    if labels is None:
        refuse(column.not_numbers, "takes numbers, not {}. To use labels, list them in levels=")
        numbers = column.numbers()
    else:
        words = not any(isinstance(label, Real) for label in labels)
        numbers = column.positions(labels, {code: code for code in range(len(labels)) if words})
        refuse(numbers == UNKNOWN, "has no level {}. Its levels are {}", quoted(labels))

    fractional = numbers > np.floor(numbers)
    if count := (2 if site.dtype == torch.bool else site.levels):
        outside = fractional | (numbers < 0) | (numbers >= count)
        refuse(outside, "cannot be {}: its values are 0 to {}", count - 1)
    elif site.dtype == torch.float64:
        refuse(np.isinf(numbers), "cannot be {}: its values are finite")
    else:
        refuse(fractional | np.isinf(numbers), "cannot be {}: its values are whole")

    low, high = site.limits
    allowed = "above 0" if low else "0 or more"
    if high < np.inf:
        allowed = f"0 to {high:g}"
    refuse(
        (numbers < low) | (numbers > high), "cannot be {}: its mechanism's values are {}", allowed
    )
    return numbers


def broadcast_value(name: str, numbers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if np.isnan(numbers).any():
        raise CausalExemptError(f"do: the value for {name!r} is missing or NaN.")
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        raise CausalExemptError(
            f"do: {name!r} has the shape {shape}, not {numbers.shape}."
        ) from None

"""The columns that a trained model takes: which, in what order, and of what dtypes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.tables.columns import is_categorical
from causalexempt.tables.dtypes import typed_like

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


@dataclass(frozen=True)
class Inputs:
    """Turns people, real or simulated, into what a model was trained on.

    Attributes
    ----------
    sample
        Some of those people, with just the model's columns, in its order.
    dtypes
        That of each column which is not to stay as they have it.
    layout
        ``"named"`` or ``"numbered"`` for a frame, or ``"array"``.
    notes
        What a reader must know of how the columns were matched.
    """

    sample: pd.DataFrame
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    layout: str = "named"
    notes: tuple[str, ...] = ()

    def __call__(self, people: pd.DataFrame) -> Any:
        frame = people[self.names]
        for name, dtype in frame.dtypes.items():
            if self.dtypes.get(name, dtype) is not dtype:
                frame = frame.assign(**{name: typed_like(frame[name], self.dtypes[name])})
        if self.layout == "array":
            return frame.to_numpy()
        if self.layout == "numbered":
            return frame.set_axis(range(frame.shape[1]), axis=1)
        return frame

    @property
    def names(self) -> list[str]:
        return list(self.sample)

    @property
    def words(self) -> list[str]:
        return [name for name in self.names if self.holds_words(name)]

    @property
    def numbered_categories(self) -> list[str]:
        """The categorical columns whose categories are numbers, as job codes are."""
        categorical = filter(self.is_categorical, self.names)
        return [name for name in categorical if not self.holds_words(name)]

    def column(self, name: str) -> pd.Series:
        """That of the sample, as the model would get it."""
        cells = self.sample[name]
        if name in self.dtypes:
            return typed_like(cells, self.dtypes[name])
        return cells

    def values(self, name: str) -> list[Any]:
        """The distinct values of the sample, as the model would get them."""
        return self.column(name).dropna().unique().tolist()

    def holds_words(self, name: str) -> bool:
        return is_words(self.sample[name])

    def is_categorical(self, name: str) -> bool:
        return isinstance(self.dtypes.get(name, self.sample[name].dtype), pd.CategoricalDtype)

    def plain_dtypes(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: plain_dtype(self.sample[name]) for name in names}

    def with_words_as_categories(self) -> "Inputs":
        """Words stay categoricals, whose codes and dummies are steady from call to call."""
        numbers = set(self.names).intersection(self.dtypes).difference(self.words)
        return replace(self, dtypes={name: self.dtypes[name] for name in numbers})

    def typed(self, name: str, dtype: Any) -> "Inputs":
        return replace(self, dtypes={**self.dtypes, name: dtype})

    def noted(self, note: str) -> "Inputs":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, note))))

    def as_numbers(self, name: str) -> "Inputs":
        """For a column that the model took as plain numbers."""
        if self.holds_words(name):
            raise self._trained_on_codes(name, "numbers")
        if name in self.dtypes and self.dtypes[name].kind in "biuf":
            return self
        return self.typed(name, plain_dtype(self.sample[name]))

    def among(self, name: str, categories: Iterable[Any]) -> "Inputs":
        """Check a column against the categories that the model knows, as it may ignore others."""
        known = [category for category in categories if not pd.isna(category)]
        values = self.values(name)
        lookup = set(known)
        unseen = [value for value in values if value not in lookup]
        if len(unseen) == len(values):
            raise self._trained_on_codes(name, quoted(pd.Index(known[:5]).tolist()))
        if not unseen:
            return self
        note = f"The model was not trained on {quoted(unseen)} in {name!r}, which people here have."
        warn(note)
        return self.noted(note)

    def in_order_of(self, trained: Sequence[str], *, underscores: bool = False) -> "Inputs":
        """With ``underscores``, the model's names have those in place of spaces."""
        column_of = by_model_name(self.names, underscores)
        order = [column_of.get(name, "") for name in trained]
        if sorted(order) != sorted(self.names):
            raise CausalExemptError(
                f"The estimator was trained on the columns {quoted(trained)}, but features= gives "
                f"{quoted(self.names)}. Name the sites as the columns were named."
            )
        return replace(self, sample=self.sample[order])

    def by_place(self, count: int, layout: str) -> "Inputs":
        """For a model that was trained on ``count`` columns with no names."""
        if count != len(self.names):
            raise CausalExemptError(
                f"The model was trained on {count} columns with no names, but features= gives "
                f"{len(self.names)}: {quoted(self.names)}. List them all, in the order of training."
            )
        placed = replace(self, layout=layout)
        numbered = list(map(str, range(count)))
        if set(self.names) == set(numbered):
            return placed.in_order_of(numbered)
        note = f"The model has no column names, so it gets {quoted(self.names)} in that order."
        if count > 1:
            return placed.noted(note)
        return placed

    def _trained_on_codes(self, name: str, trained: str) -> CausalExemptError:
        return CausalExemptError(
            f"The model was trained on {trained} in {name!r}, but people here have "
            f"{quoted(self.values(name)[:5])}. {how_to_pass_codes(self.sample[name])}"
        )


def by_model_name(columns: Sequence[str], underscores: bool = True) -> dict[str, str]:
    """Each column by the names that a model may have for it. LightGBM writes spaces as _."""
    respelt = {name.replace(" ", "_"): name for name in columns if underscores}
    return respelt | {name: name for name in columns}


def plain_dtype(column: pd.Series) -> Any:
    """Its dtype or, for a categorical, one that holds its categories and any missing cell."""
    if not is_categorical(column):
        return column.dtype
    dtype = column.cat.categories.dtype
    if dtype.kind in "biu" and column.hasnans:
        return np.dtype(float)
    return dtype


def is_words(column: pd.Series) -> bool:
    if is_categorical(column):
        column = column.cat.categories
    return column.dtype.kind == "O" and pd.api.types.infer_dtype(column) not in _NUMBERS


def how_to_pass_codes(column: pd.Series) -> str:
    name = column.name
    codes = "cat.codes" if is_categorical(column) else "map(codes)"
    return (
        "If it was trained on codes, pass a function that makes them as in training, such as "
        f"lambda x: model.predict(x.assign(**{{{name!r}: x[{name!r}].{codes}}}))."
    )

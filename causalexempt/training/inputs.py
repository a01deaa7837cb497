"""What a classifier is fitted to: checked, aligned, and turned into numbers."""

from collections.abc import Sequence, Sized
from itertools import pairwise
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from causalexempt.errors import CausalExemptError, check_known, quoted, warn
from causalexempt.tables.columns import gist, in_rows, tidy
from causalexempt.tables.numbers import parse

MAX_LEVELS = 1000
MAX_GROUPS = 256


def as_frame(table: Any) -> pd.DataFrame | None:
    """Any dataframe as a pandas one. None for anything else."""
    if isinstance(table, pd.DataFrame):
        return table
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    return pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})


def check_aligned(**given: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on their index too."""
    lengths = {
        name: len(one if isinstance(one, Sized) else np.asarray(one))
        for name, one in given.items()
        if one is not None
    }
    for (one, rows), (name, count) in pairwise(lengths.items()):
        if rows != count:
            raise CausalExemptError(
                f"{one} has {in_rows(rows)} and {name} has {count:,}. Give both a row for each "
                "person."
            )
    indexed = {n: one for n, one in given.items() if isinstance(one, pd.DataFrame | pd.Series)}
    for (one, left), (name, right) in pairwise(indexed.items()):
        if not left.index.equals(right.index):
            raise CausalExemptError(
                f"{one} and {name} have different indexes, so their rows may be different people. "
                "Align them, or pass .to_numpy() if the order is right."
            )


def group_columns(sensitive_features: Any) -> pd.DataFrame:
    frame = as_frame(sensitive_features)
    if frame is None:
        own = sensitive_features
        own = own if isinstance(own, pd.Series) else np.asarray(own, object)
        if own.ndim not in (1, 2):
            raise CausalExemptError(
                "sensitive_features takes each person's group, such as table['sex'], not a name."
            )
        frame = pd.DataFrame(own)
    return frame


def group_codes(groups: pd.DataFrame) -> np.ndarray:
    """A code for each combination of the protected columns."""
    if gaps := int(groups.isna().any(axis=1).sum()):
        raise CausalExemptError(
            f"sensitive_features is missing (NaN) in {in_rows(gaps)}. Drop them, or fill in a "
            "level such as 'unknown'."
        )
    for _, column in groups.items():
        _check_spellings("sensitive_features", column)
    codes = pd.MultiIndex.from_frame(groups.reset_index(drop=True)).factorize()[0]
    if not 0 < codes.max() < MAX_GROUPS:
        raise CausalExemptError(
            f"sensitive_features must make from 2 to {MAX_GROUPS} groups, and makes "
            f"{codes.max() + 1:,}. " + ("Cut numbers into bands." if codes.any() else "Check it.")
        )
    return codes


def positions(chosen: Any, columns: Sequence[Any], argument: str) -> list[int]:
    """The places of columns that were given by name, or by place if they have no names."""
    listed = [chosen] if isinstance(chosen, str | Integral) else list(chosen)
    named = all(isinstance(column, str) for column in columns)
    found = []
    for one in listed:
        if isinstance(one, Integral) and 0 <= int(one) < len(columns):
            found.append(int(one))
        elif named:
            check_known([one], columns, kind="column", argument=argument)
            found.append(columns.index(one))
        else:
            raise CausalExemptError(
                f"{argument}: there is no column {one!r}. X has no column names, so give places "
                f"from 0 to {len(columns) - 1}. In a Pipeline, set_output(transform='pandas') "
                "keeps the names."
            )
    return list(dict.fromkeys(found))


class Encoder:
    """Numbers are standardised, and words and categories one-hot encoded."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.names = list(frame)
        self.nominal = [at for at, kind in enumerate(frame.dtypes) if not _is_numeric(kind)]
        self.numeric = [at for at in range(len(self.names)) if at not in self.nominal]
        for at in self.nominal:
            _check_words(self.names[at], frame.iloc[:, at])
        words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [("numbers", StandardScaler(), self.numeric), ("words", words, self.nominal)]
        self._steps = ColumnTransformer(steps).set_output(transform="default")
        self._steps.fit(self._checked(frame))

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        frame = self._checked(frame)
        for at, known in zip(self.nominal, self._levels, strict=True):
            if len(new := frame[at][~frame[at].isin(known)].unique()):
                warn(
                    f"Column {self.names[at]!r} has {quoted(new)}, which the training rows did "
                    "not. That counts as none of their levels."
                )
        return np.asarray(self._steps.transform(frame), float)

    def outputs(self, columns: Sequence[int]) -> list[int]:
        """The encoded columns that come from these."""
        widths = [1] * len(self.numeric) + [len(levels) for levels in self._levels]
        sources = np.repeat([*self.numeric, *self.nominal], widths)
        return np.flatnonzero(np.isin(sources, columns)).tolist()

    @property
    def _levels(self) -> list[np.ndarray]:
        return self._steps.named_transformers_["words"].categories_ if self.nominal else []

    def _checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        for at, name in enumerate(self.names):
            gaps = frame[at].isna()
            if at in self.numeric and not _is_numeric(frame[at].dtype):
                raise CausalExemptError(f"Column {name!r} held numbers in training, and must now.")
            if at in self.numeric:
                gaps = ~np.isfinite(frame[at].to_numpy(float, na_value=np.nan))
            if gaps.any():
                raise CausalExemptError(
                    f"Column {name!r} is NaN or infinite in {in_rows(int(gaps.sum()))}. Fill them, "
                    "for instance with a SimpleImputer, or drop them."
                )
        return frame.astype({at: str if at in self.nominal else float for at in frame})


def _is_numeric(dtype: Any) -> bool:
    return pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "c"


def _check_words(name: Any, column: pd.Series) -> None:
    if column.dtype.kind in "mM":
        raise CausalExemptError(f"Column {name!r} holds dates or times. Turn it into a number.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        words = column.value_counts()
    else:
        words = column.dropna().astype(str).value_counts()
        numeric = np.array([parse(tidy(word), ".") is not None for word in words.index], bool)
        if words[numeric].sum() > words.sum() / 2:
            stray = f", and {quoted(words.index[~numeric][:3])}" * (not numeric.all())
            raise CausalExemptError(
                f"Column {name!r} holds numbers as text{stray}. Use pd.to_numeric, or "
                ".astype('category') if they are codes."
            )
    if (words > 0).sum() > MAX_LEVELS:
        raise CausalExemptError(
            f"Column {name!r} has {len(words):,} different values, and the limit is "
            f"{MAX_LEVELS:,}. Leave out an identifier, and merge rare levels."
        )


def _check_spellings(name: str, column: pd.Series) -> None:
    seen: dict[str, str] = {}
    for word in column.unique():
        if isinstance(word, str) and seen.setdefault(gist(tidy(word)), word) != word:
            raise CausalExemptError(
                f"{name} has both {seen[gist(tidy(word))]!r} and {word!r}, which would be two "
                "groups. Spell them alike."
            )

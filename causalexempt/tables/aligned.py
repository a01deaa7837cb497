"""Features, labels and groups that are given apart, as scikit-learn and Fairlearn take them."""

from collections.abc import Sized
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.tables.columns import Column, FrameSpelling, in_rows
from causalexempt.tables.source import as_frame, is_table

MAX_GROUPS = 256


def check_aligned(**tables: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on their index too."""
    lengths = {name: _length(table) for name, table in tables.items() if table is not None}
    for first, second in pairwise(lengths):
        if lengths[first] != lengths[second]:
            raise CausalExemptError(
                f"{first} has {in_rows(lengths[first])} and {second} has {lengths[second]:,}. Give "
                "both a row for each person."
            )
    indexed = [name for name in tables if isinstance(tables[name], pd.DataFrame | pd.Series)]
    for first, second in pairwise(indexed):
        if not tables[first].index.equals(tables[second].index):
            raise CausalExemptError(
                f"{first} and {second} have different indexes, so their rows may be different "
                "people. Align them, or pass .to_numpy() if the order is right."
            )


def _length(table: Any) -> int:
    if getattr(table, "shape", None):
        return int(table.shape[0])
    if is_table(table):
        table = as_frame(table, "X")
    elif not isinstance(table, Sized):
        table = np.asarray(table)
    return len(table)


def group_columns(groups: Any) -> pd.DataFrame:
    if is_table(groups):
        return as_frame(groups, "sensitive_features")
    if not isinstance(groups, pd.Series | pd.Categorical):
        groups = np.asarray(groups, object)
    if groups.ndim not in (1, 2):
        raise CausalExemptError(
            "sensitive_features takes each person's group, such as table['sex'], not a name."
        )
    return pd.DataFrame(groups).infer_objects()


def group_codes(groups: pd.DataFrame) -> np.ndarray:
    """A code for each combination of the protected columns."""
    levels = []
    for name, cells in groups.items():
        shown = name if isinstance(name, str) else "sensitive_features"
        column = Column(shown, cells, FrameSpelling())
        if column.missing.any():
            raise CausalExemptError(
                f"sensitive_features is missing ({quoted(column.markers) or 'NaN'}) in "
                f"{in_rows(column.missing.sum())}. Drop them, or fill in a level such as 'unknown'."
            )
        levels.append(column.levels.codes)
        for note in column.notes:
            warn(note)
    codes = pd.MultiIndex.from_arrays(levels).factorize()[0]
    if not 0 < codes.max() < MAX_GROUPS:
        advice = "Cut numbers into bands." if codes.any() else "Check it."
        raise CausalExemptError(
            f"sensitive_features must make from 2 to {MAX_GROUPS} groups, and makes "
            f"{codes.max() + 1:,}. {advice}"
        )
    return codes


def check_labels(labels: np.ndarray) -> None:
    gaps = pd.isna(labels) | np.isin(labels.astype(str), ["inf", "-inf"])
    if gaps.any():
        raise CausalExemptError(f"y is NaN or infinite for {gaps.sum():,} people. Drop those rows.")


def as_amounts(labels: np.ndarray) -> np.ndarray:
    """The labels of a regression."""
    check_labels(labels)
    try:
        return labels.astype(float)
    except (TypeError, ValueError):
        raise CausalExemptError(
            f"A regressor needs numbers in y, which has {quoted(pd.unique(labels)[:3].tolist())}."
        ) from None


def as_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes in order, and each label's place among them."""
    from sklearn.utils.multiclass import check_classification_targets

    check_labels(labels)
    try:
        check_classification_targets(labels)
    except ValueError as error:
        raise CausalExemptError(f"y does not hold classes. {error}") from None
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) == 1:
        raise CausalExemptError(f"y has only one class, {quoted(classes.tolist())}. It needs two.")
    return classes, codes

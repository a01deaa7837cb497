"""Features, labels and groups that are given apart, as scikit-learn and Fairlearn take them."""

from collections.abc import Sized
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.tables.columns import Column, in_rows
from causalexempt.tables.frames import as_frame, is_table
from causalexempt.tables.options import FrameSpelling

MAX_GROUPS = 256


def check_aligned(**given: Any) -> None:
    """Rows are matched by position, so pandas objects must agree on their index too."""
    lengths = {name: _length(one) for name, one in given.items() if one is not None}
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


def _length(given: Any) -> int:
    if getattr(given, "shape", None):
        return int(given.shape[0])
    if is_table(given):
        return len(as_frame(given, "X"))
    return len(given if isinstance(given, Sized) else np.asarray(given))


def group_columns(sensitive_features: Any) -> pd.DataFrame:
    if is_table(own := sensitive_features):
        return as_frame(own, "sensitive_features")
    own = own if isinstance(own, pd.Series | pd.Categorical) else np.asarray(own, object)
    if own.ndim not in (1, 2):
        raise CausalExemptError(
            "sensitive_features takes each person's group, such as table['sex'], not a name."
        )
    return pd.DataFrame(own).infer_objects()


def group_codes(groups: pd.DataFrame) -> np.ndarray:
    """A code for each combination of the protected columns."""
    names = [own if isinstance(own, str) else "sensitive_features" for own in groups]
    columns = [Column(name, groups.iloc[:, at], FrameSpelling()) for at, name in enumerate(names)]
    for column in columns:
        if gaps := int(column.missing.sum()):
            written = quoted(column.markers) or "NaN"
            raise CausalExemptError(
                f"sensitive_features is missing ({written}) in {in_rows(gaps)}. Drop them, or fill "
                "in a level such as 'unknown'."
            )
    codes = pd.MultiIndex.from_arrays([column.levels.codes for column in columns]).factorize()[0]
    for note in (note for column in columns for note in column.notes):
        warn(note)
    if not 0 < codes.max() < MAX_GROUPS:
        raise CausalExemptError(
            f"sensitive_features must make from 2 to {MAX_GROUPS} groups, and makes "
            f"{codes.max() + 1:,}. " + ("Cut numbers into bands." if codes.any() else "Check it.")
        )
    return codes


def check_labels(labels: np.ndarray) -> None:
    if gaps := int((pd.isna(labels) | np.isin(labels.astype(str), ["inf", "-inf"])).sum()):
        raise CausalExemptError(f"y is NaN or infinite for {gaps:,} people. Drop those rows.")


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

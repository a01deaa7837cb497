"""Each table as a frame with named columns, and words as categories. No row is left out."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from causalexempt.datasets.sources import located
from causalexempt.errors import CausalExemptError, check_known

Folder = str | PathLike[str] | None


def _types(columns: str, numbers: str, kind: str = "int64") -> dict[str, str]:
    return {name: kind if name in numbers.split() else "category" for name in columns.split()}


_ADULT = _types(
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income",
    "age fnlwgt education-num capital-gain capital-loss hours-per-week",
)
_GERMAN = _types(
    "checking duration history purpose amount savings employment installment_rate status_sex "
    "debtors residence property age plans housing n_credits job n_dependents telephone foreign "
    "credit",
    "duration amount installment_rate residence age n_credits n_dependents credit",
)
_LAW = _types(
    "race sex LSAT UGPA region_first ZFYA sander_index first_pf",
    "LSAT UGPA ZFYA sander_index first_pf",
    "float64",
) | {"sex": "int64"}


def load_adult(folder: Folder = None, *, part: str = "train") -> pd.DataFrame:
    """Adult (Becker and Kohavi, 1996): 32,561 people, or 16,281 with ``part="test"``.

    An unknown workclass, occupation or native-country is the level ``"?"``.
    """
    check_known([part], ["train", "test"], kind="part", argument="part")
    name = "adult.data" if part == "train" else "adult.test"
    frame = _read(name, folder, _ADULT, names=list(_ADULT), skipinitialspace=True, comment="|")
    return frame.assign(income=frame["income"].str.removesuffix(".").astype("category"))


def load_german(folder: Folder = None) -> pd.DataFrame:
    """Statlog German credit (Hofmann, 1994): 1,000 people, whose ``credit`` is good or bad.

    The table mixes sex with marital status. The added column ``sex`` takes the code A92 as female,
    which is a convention of benchmarks and not a fact (Groemping, 2019).
    """
    frame = _read("german.data", folder, _GERMAN, names=list(_GERMAN), sep=r"\s+")
    return frame.assign(
        credit=frame["credit"].map({1: "good", 2: "bad"}).astype("category"),
        sex=frame["status_sex"].eq("A92").map({True: "female", False: "male"}).astype("category"),
    )


def load_law_school(folder: Folder = None) -> pd.DataFrame:
    """The LSAC study (Wightman, 1998) as Kusner et al. (2017) used it: 21,791 students.

    ``sex`` is 1 for female and 2 for male.
    """
    return _read("law_data.csv", folder, _LAW, usecols=list(_LAW))


def _read(name: str, folder: Folder, types: Mapping[str, str], **layout: Any) -> pd.DataFrame:
    path = located(name, folder)
    try:
        frame = pd.read_csv(path, dtype=dict(types), **layout)
        if frame.empty or frame.isna().any(axis=None) or not isinstance(frame.index, pd.RangeIndex):
            raise ValueError("some rows have too few fields or too many")
    except ValueError as error:
        raise CausalExemptError(
            f"{str(path)!r} is not laid out as the published file is: {str(error).strip()}. Use "
            "that file as it was downloaded."
        ) from None
    return frame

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
    """Load the Adult census table (Becker and Kohavi, 1996).

    Parameters
    ----------
    folder : str or path, optional
        A folder that holds the published file. By default the file is downloaded once and cached,
        in ``CAUSALEXEMPT_CACHE`` if that environment variable is set.
    part : {"train", "test"}, default="train"
        The 32,561 people of ``adult.data``, or the 16,281 of ``adult.test``.

    Returns
    -------
    DataFrame
        A row for each person. The numbers are ``age``, ``fnlwgt``, ``education-num``,
        ``capital-gain``, ``capital-loss`` and ``hours-per-week``. The categories are ``workclass``,
        ``education``, ``marital-status``, ``occupation``, ``relationship``, ``race``, ``sex``,
        ``native-country`` and ``income``. An unknown workclass, occupation or native-country is the
        level ``"?"``.

    Raises
    ------
    CausalExemptError
        If the file is not in ``folder``, cannot be downloaded, or is not laid out as published.
    """
    check_known([part], ["train", "test"], kind="part", argument="part")
    name = "adult.data" if part == "train" else "adult.test"
    frame = _read(name, folder, _ADULT, names=list(_ADULT), skipinitialspace=True, comment="|")
    return frame.assign(income=frame["income"].str.removesuffix(".").astype("category"))


def load_german(folder: Folder = None) -> pd.DataFrame:
    """Load the Statlog German credit table (Hofmann, 1994), from ``german.data``.

    The table mixes sex with marital status. The added column ``sex`` takes the code A92 as female,
    which is a convention of benchmarks and not a fact (Groemping, 2019).

    Parameters
    ----------
    folder : str or path, optional
        A folder that holds the published file. By default the file is downloaded once and cached,
        in ``CAUSALEXEMPT_CACHE`` if that environment variable is set.

    Returns
    -------
    DataFrame
        A row for each of 1,000 people, whose ``credit`` is ``"good"`` or ``"bad"``. The numbers are
        ``duration``, ``amount``, ``installment_rate``, ``residence``, ``age``, ``n_credits`` and
        ``n_dependents``. Beside ``sex``, these categories keep the file's codes: ``checking``,
        ``history``, ``purpose``, ``savings``, ``employment``, ``status_sex``, ``debtors``,
        ``property``, ``plans``, ``housing``, ``job``, ``telephone`` and ``foreign``.

    Raises
    ------
    CausalExemptError
        If the file is not in ``folder``, cannot be downloaded, or is not laid out as published.
    """
    frame = _read("german.data", folder, _GERMAN, names=list(_GERMAN), sep=r"\s+")
    return frame.assign(
        credit=frame["credit"].map({1: "good", 2: "bad"}).astype("category"),
        sex=frame["status_sex"].eq("A92").map({True: "female", False: "male"}).astype("category"),
    )


def load_law_school(folder: Folder = None) -> pd.DataFrame:
    """Load the LSAC study (Wightman, 1998) as Kusner et al. (2017) used it, from ``law_data.csv``.

    Parameters
    ----------
    folder : str or path, optional
        A folder that holds the published file. By default the file is downloaded once and cached,
        in ``CAUSALEXEMPT_CACHE`` if that environment variable is set.

    Returns
    -------
    DataFrame
        A row for each of 21,791 students. The categories are ``race`` and ``region_first``. The
        numbers are ``LSAT``, ``UGPA``, ``ZFYA``, ``sander_index``, ``first_pf`` and ``sex``, which
        is 1 for female and 2 for male.

    Raises
    ------
    CausalExemptError
        If the file is not in ``folder``, cannot be downloaded, or is not laid out as published.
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

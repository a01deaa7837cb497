"""Each table as a frame with named columns, and words as categories. No row is left out."""

import hashlib
import os
from pathlib import Path
from typing import Any

import pandas as pd

from causalexempt.atomic import as_path
from causalexempt.errors import CausalExemptError, check_known, warn

Folder = str | os.PathLike[str] | None

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_GITHUB = "https://raw.githubusercontent.com/Ambress92/Bias-Aware-Ranker-from-Pairwise-comparisons"

#: Each file's folder on the web, and its SHA-256.
SOURCES = {
    "adult.data": (
        f"{_UCI}/adult",
        "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    ),
    "adult.test": (
        f"{_UCI}/adult",
        "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    ),
    "german.data": (
        f"{_UCI}/statlog/german",
        "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
    ),
    "law_data.csv": (
        f"{_GITHUB}/ed3ba800/data",
        "dcd5e92ef17e1cf9fe9432d82cf87c3f6fe31cdad3f232a7f649535a26490b9b",
    ),
}
MAX_BYTES = 2**26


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


def _read(name: str, folder: Folder, types: dict[str, str], **layout: Any) -> pd.DataFrame:
    path = _located(name, folder)
    try:
        frame = pd.read_csv(path, dtype=types, **layout)
        if frame.empty or frame.isna().any(axis=None) or not isinstance(frame.index, pd.RangeIndex):
            raise ValueError("some rows have too few fields or too many")
    except ValueError as error:
        raise CausalExemptError(
            f"{str(path)!r} is not laid out as the published file is: {str(error).strip()}. Use "
            "that file as it was downloaded."
        ) from None
    return frame


def _located(name: str, folder: Folder) -> Path:
    home, checksum = SOURCES[name]
    if folder is None:
        return _downloaded(name, home, checksum)
    path = as_path(folder, "data") / name
    if not path.is_file():
        raise CausalExemptError(
            f"There is no {name} in {str(path.parent)!r}. Save {home}/{name} there, or name no "
            "folder to download it."
        )
    if path.stat().st_size > MAX_BYTES:
        raise CausalExemptError(f"{str(path)!r} is over 64 MiB, so it is not the published file.")
    if hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
        warn(f"{str(path)!r} differs from the published file, so results may differ too.")
    return path


def _downloaded(name: str, home: str, checksum: str) -> Path:
    import pooch

    url = f"{os.environ.get('CAUSALEXEMPT_MIRROR', home).rstrip('/')}/{name}"
    cache = os.environ.get("CAUSALEXEMPT_CACHE") or pooch.os_cache("causalexempt")
    try:
        return Path(pooch.retrieve(url, checksum, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "it has the wrong checksum" if "hash" in str(error) else str(error)
        raise CausalExemptError(
            f"Cannot download {url} ({cause}). Get {name} some other way, and name its folder."
        ) from None

"""Where each file is published, and how to get a verified copy."""

import hashlib
import os
from pathlib import Path

from causalexempt.atomic import as_path
from causalexempt.errors import CausalExemptError, warn

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_LAW = "https://raw.githubusercontent.com/Ambress92/Bias-Aware-Ranker-from-Pairwise-comparisons"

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
        f"{_LAW}/ed3ba800/data",
        "dcd5e92ef17e1cf9fe9432d82cf87c3f6fe31cdad3f232a7f649535a26490b9b",
    ),
}
MAX_BYTES = 2**26


def located(name: str, folder: str | os.PathLike[str] | None) -> Path:
    return _downloaded(name) if folder is None else _in_folder(name, as_path(folder, "data"))


def _in_folder(name: str, folder: Path) -> Path:
    path = folder / name
    if not path.is_file():
        raise CausalExemptError(
            f"There is no {name} in {str(folder)!r}. Save {SOURCES[name][0]}/{name} there, or name "
            "no folder to download it."
        )
    if path.stat().st_size > MAX_BYTES:
        raise CausalExemptError(f"{str(path)!r} is over 64 MiB, so it is not the published file.")
    if hashlib.sha256(path.read_bytes()).hexdigest() != SOURCES[name][1]:
        warn(f"{str(path)!r} differs from the published file, so results may differ too.")
    return path


def _downloaded(name: str) -> Path:
    import pooch

    home, checksum = SOURCES[name]
    url = f"{os.environ.get('CAUSALEXEMPT_MIRROR', home).rstrip('/')}/{name}"
    cache = os.environ.get("CAUSALEXEMPT_CACHE") or pooch.os_cache("causalexempt")
    try:
        return Path(pooch.retrieve(url, checksum, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "it has the wrong checksum" if "hash" in str(error) else str(error)
        raise CausalExemptError(
            f"Cannot download {url} ({cause}). Get {name} some other way, and name its folder."
        ) from None

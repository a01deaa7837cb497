"""A fit as a NetCDF file, and back. ``docs/fitting.md`` gives the format."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.atomic import as_path, write_whole
from causalexempt.errors import CausalExemptError
from causalexempt.inference.draws.identity import difference, identify
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.roles.building import on_table, with_learned

if TYPE_CHECKING:
    from causalexempt.scm.roles.model import Model

# Format 1 has no point estimates, and always has a table.
FORMAT = 2
MAX_BYTES = 2**32
_VERSION = "causalexempt_format"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# The checksum follows the NetCDF data, where other readers ignore it. So it covers every byte,
# and is tested before the HDF5 library, which damage can hang or crash, reads any array.
_SEAL = b"\ncausalexempt sha256 "
_SEAL_BYTES = len(_SEAL) + 64
_DRAWS = ("chain", "draw")


def write(record: FitRecord, model: Model | None, path: str | os.PathLike[str]) -> None:
    """Replace the file at ``path`` in one step, or leave it as it was."""
    target = as_path(path, "fit.nc")
    content = _encode(record, None if model is None else identify(record, model))
    if len(content) + _SEAL_BYTES > MAX_BYTES:
        raise CausalExemptError(
            f"Cannot write {str(target)!r}: it would be over {MAX_BYTES:,} bytes. Merge equal rows "
            "of the table, and fit it with counts=."
        )
    try:
        write_whole(target, content, _seal(content))
    except OSError as error:
        raise CausalExemptError(
            f"Cannot write {str(target)!r}: {error.strerror}. Name a file in a folder that exists "
            "and that you can write to."
        ) from None


def read(path: str | os.PathLike[str], model: Model | None) -> tuple[FitRecord, Model | None]:
    """The record, with ``model`` if it is the one that was fitted, or else the file's own."""
    source = as_path(path, "fit.nc")
    shown = repr(str(source))
    content = _verified(source, shown)
    record, sites = _decode(content)
    if model is not None:
        model = _as_fitted(model, record, shown)
        if fault := difference(record, sites, model):
            raise CausalExemptError(
                f"scm is not the model that {shown} was fitted with: {fault}. Pass that SCM, or "
                "fit this one."
            )
        if sites is None:
            note = "This file was saved without its program, so only names and shapes were matched."
            record = replace(record, notes=tuple(dict.fromkeys((*record.notes, note))))
    elif record.recipe is not None:
        from causalexempt.inference.graphs.mechanisms import model_from_recipe

        model = model_from_recipe(record.recipe, record.observations.values)
        if fault := difference(record, sites, model):
            raise CausalExemptError(
                f"This release builds another model from {shown} than the one that was fitted: "
                f"{fault}. Open it with the release that saved it, or fit the graph again."
            )
    return record, model


def _as_fitted(model: Model, record: FitRecord, shown: str) -> Model:
    """The model with the fit's own point estimates, and with its table as the inputs."""
    known = getattr(model.source, "snapshot", {})
    for name, own in record.points.items():
        if name not in known or known[name].shape != own.shape:
            raise CausalExemptError(
                f"scm is not the model that {shown} was fitted with: it has no pyro.param {name!r} "
                f"of the shape {own.shape}. Pass that SCM, or fit this one."
            )
    seen = record.observations
    return with_learned(on_table(model, seen.values, seen.counts), record.points)


def _seal(content: bytes) -> bytes:
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def _verified(source: Path, shown: str) -> bytes:
    """The NetCDF bytes of a file that we wrote, in a format that we know, and unchanged since."""
    foreign = CausalExemptError(
        f"{shown} is not a saved posterior. ce.load opens files that Posterior.save wrote."
    )
    try:
        if source.exists() and not source.is_file():
            raise foreign
        with source.open("rb") as file:
            start, size = file.read(len(_HDF5)), file.seek(0, os.SEEK_END)
            file.seek(max(size - _SEAL_BYTES, 0))
            seal = file.read()
            sealed = seal.startswith(_SEAL)
            if size > MAX_BYTES or not (sealed or _HDF5.startswith(start)):
                raise foreign
            file.seek(0)
            content = file.read(size - _SEAL_BYTES) if sealed else b""
            version = _version(file)
    except OSError as error:
        raise CausalExemptError(f"Cannot read {shown}: {error.strerror}. Check the path.") from None
    if version is not None and version > FORMAT:
        raise CausalExemptError(
            f"{shown} has format {version}, from a newer release, and this one reads up to format "
            f"{FORMAT}. Upgrade causalexempt."
        )
    if version == 0 and not sealed:
        raise foreign
    if not version or seal != _seal(content):
        raise CausalExemptError(
            f"{shown} is damaged: it was cut short or changed after it was saved, and fails its "
            "checksum. Restore it from a copy, or fit and save again."
        )
    return content


def _version(file: io.BufferedReader) -> int | None:
    """0 for a sound file that states none, and None for one that cannot be opened."""
    import h5py

    try:
        with h5py.File(file, "r") as root:
            return int(np.ravel(root.attrs[_VERSION])[0]) if _VERSION in root.attrs else 0
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError):
        return None


def _encode(record: FitRecord, sites: Mapping[str, Any] | None) -> bytes:
    import h5netcdf

    groups = {
        "posterior": (record.parameters, _DRAWS),
        "sample_stats": (record.statistics, _DRAWS),
        "observed_data": (record.observations.values, ("row",)),
        "constant_data": ({"counts": record.observations.counts}, ("row",)),
        "point_estimates": (record.points, ()),
    }
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as root:
        root.attrs[_VERSION] = FORMAT
        manifest = {
            "variables": {
                name: _put(root.create_group(name), *group) for name, group in groups.items()
            },
            "method": record.method,
            "seed": record.seed,
            "notes": record.notes,
            "unused": record.observations.unused,
            "diagnostics": asdict(record.diagnostics),
            "recipe": record.recipe,
            "sites": sites,
        }
        # JSON escapes all but ASCII, so any text survives. NumPy's scalars go in as plain numbers.
        text = json.dumps(manifest, default=np.generic.item).encode("ascii")
        root.dimensions["manifest_byte"] = len(text)
        root.create_variable(
            "manifest", ("manifest_byte",), data=np.frombuffer(text, np.uint8), compression="gzip"
        )
    return buffer.getvalue()


def _put(group: Any, arrays: Mapping[str, np.ndarray], leading: tuple[str, ...]) -> dict[str, str]:
    """Write the arrays, and return the variable that holds each."""
    labels = {}
    for index, (name, array) in enumerate(arrays.items()):
        plain = re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII)
        usable = plain and name not in leading and "_dim_" not in name
        label = labels[name] = name if usable else f"variable-{index}"
        dims = (*leading, *(f"{label}_dim_{axis}" for axis in range(array.ndim - len(leading))))
        for dim, size in zip(dims, array.shape, strict=True):
            if dim not in group.dimensions:
                group.dimensions[dim] = size
                if dim in _DRAWS:
                    group.create_variable(dim, (dim,), data=np.arange(size))
        stored = array.astype(np.int8) if array.dtype == bool else array
        variable = group.create_variable(
            label, dims, data=stored, compression="gzip" if dims else None
        )
        if array.dtype == bool:
            # NetCDF has no booleans, and this is how xarray marks them.
            variable.attrs["dtype"] = "bool"
    return labels


def _decode(content: bytes) -> tuple[FitRecord, Mapping[str, Any] | None]:
    import h5netcdf

    with h5netcdf.File(io.BytesIO(content), "r") as root:
        manifest = json.loads(root["manifest"][:].tobytes())
        arrays = {
            group: {name: _array(root[group][label]) for name, label in labels.items()}
            for group, labels in manifest["variables"].items()
        }
    diagnostics = manifest["diagnostics"]
    record = FitRecord(
        parameters=arrays["posterior"],
        statistics=arrays["sample_stats"],
        observations=Observations(
            arrays["observed_data"], arrays["constant_data"]["counts"], tuple(manifest["unused"])
        ),
        diagnostics=Diagnostics(**diagnostics | {"problems": tuple(diagnostics["problems"])}),
        method=manifest["method"],
        seed=manifest["seed"],
        notes=tuple(manifest["notes"]),
        recipe=manifest["recipe"],
        points=arrays.get("point_estimates", {}),
    )
    return record, manifest["sites"]


def _array(variable: Any) -> np.ndarray:
    return np.asarray(variable[...], bool if variable.attrs.get("dtype") == "bool" else None)

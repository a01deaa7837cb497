"""A fit as a NetCDF file, and back. ``docs/fitting.md`` gives the format.

The file holds no code. It knows its model by what each site gives a few people.
"""

import hashlib
import io
import json
import re
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from causalexempt.atomic import as_path, write_for_user
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.draws.export import DRAWS, named_dataset
from causalexempt.inference.draws.record import FitRecord, TableTotals
from causalexempt.inference.graphs.mechanisms import model_from_recipe
from causalexempt.inference.likelihood.observations import Observations
from causalexempt.inference.withholding import check_inputs, with_rows
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.roles.building import on_table, with_learned
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import InvalidWorldError
from causalexempt.scm.values.sites import with_ancestors

# Format 1 has no point estimates. Formats 1 and 2 hold the table, if the fit had one.
FORMAT = 3
MAX_BYTES = 2**32
_VERSION = "causalexempt_format"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# The checksum follows the NetCDF data, where other readers ignore it. So it covers every byte,
# and is tested before the HDF5 library, which damage can hang or crash, reads any array.
_SEAL = b"\ncausalexempt sha256 "
_SEAL_BYTES = len(_SEAL) + 64
_PEOPLE = 32


def write(record: FitRecord, model: Model | None, path: str | PathLike[str]) -> None:
    """Replace the file at ``path`` in one step, or leave it as it was."""
    content = _encode(record, model)
    if len(content) + _SEAL_BYTES > MAX_BYTES:
        raise CausalExemptError(
            f"Cannot write {str(path)!r}: it would be over {MAX_BYTES:,} bytes. Save it without "
            "its table."
        )
    write_for_user(path, content + _seal(content), "fit.nc")


def read(
    path: str | PathLike[str], model: Model | None, data: Any = None, counts: str | None = None
) -> tuple[FitRecord, Model | None]:
    """The record, with ``model`` if it is the one that was fitted, or else the file's own."""
    shown = repr(str(path))
    record, sites = _decode(_verified(as_path(path, "fit.nc"), shown))
    complaint = f"scm is not the model that {shown} was fitted with"
    advice = "Pass that SCM, or fit this one"
    if model is None and record.recipe:
        model = model_from_recipe(record.recipe, (record.totals or record.observations).whole)
        complaint = f"This release builds another model from {shown} than the one that was fitted"
        advice = "Open it with the release that saved it, or fit the graph again"
    if model is None:
        if data is not None:
            raise CausalExemptError("data is read by the program's sites, so pass scm= too.")
        return record, None
    fault = _other_names(record, sites, model)
    if not fault:
        if data is not None:
            record = with_rows(record, model, data, counts)
        check_inputs(record, model)
        table = record.observations
        model = with_learned(on_table(model, table.values, table.counts), record.points)
        fault = _other_shapes(record, model) or _other_values(record, sites, model)
    if fault:
        raise CausalExemptError(f"{complaint}: {fault}. {advice}.")
    note = "This file was saved without its program, so only names and shapes were matched."
    if not sites and note not in record.notes:
        record = replace(record, notes=(*record.notes, note))
    return record, model


def _seal(content: bytes | memoryview) -> bytes:
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def _verified(source: Path, shown: str) -> bytes:
    """The bytes of a file that we wrote, in a format that we know, and unchanged since."""
    foreign = CausalExemptError(
        f"{shown} is not a saved posterior. ce.load opens files that Posterior.save wrote."
    )
    try:
        if source.stat().st_size > MAX_BYTES or not source.is_file():
            raise foreign
        content = source.read_bytes()
    except OSError as error:
        raise CausalExemptError(f"Cannot read {shown}: {error.strerror}. Check the path.") from None
    seal = content[-_SEAL_BYTES:]
    version = _version(content)
    if not seal.startswith(_SEAL) and (version == 0 or not _HDF5.startswith(content[:8])):
        raise foreign
    if version and version > FORMAT:
        raise CausalExemptError(
            f"{shown} has format {version}, from a newer release, and this one reads up to format "
            f"{FORMAT}. Upgrade causalexempt."
        )
    if not version or seal != _seal(memoryview(content)[:-_SEAL_BYTES]):
        raise CausalExemptError(
            f"{shown} is damaged: it was cut short or changed after it was saved, and fails its "
            "checksum. Restore it from a copy, or fit and save again."
        )
    return content


def _version(content: bytes) -> int | None:
    """0 for a sound file that states none, and None for one that cannot be opened."""
    import h5py

    try:
        with h5py.File(io.BytesIO(content)) as root:
            return int(np.ravel(root.attrs[_VERSION])[0]) if _VERSION in root.attrs else 0
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError):
        return None


def _encode(record: FitRecord, model: Model | None) -> bytes:
    import xarray as xr

    groups = {
        "posterior": (record.parameters, DRAWS),
        "sample_stats": (record.statistics, DRAWS),
        "point_estimates": (record.points, ()),
    }
    if not record.totals:
        groups["observed_data"] = (record.observations.values, ("row",))
        groups["constant_data"] = ({"counts": record.observations.counts}, ("row",))
    datasets = {}
    variables = {}
    for group, (arrays, leading) in groups.items():
        labels = variables[group] = {name: f"variable-{n}" for n, name in enumerate(arrays)}
        for name in arrays.keys() - leading:
            if re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII) and "_dim_" not in name:
                labels[name] = name
        dataset = named_dataset({labels[name]: arrays[name] for name in arrays}, leading)
        datasets[group] = dataset.drop_vars(dataset.coords.keys() - DRAWS)
    manifest = {
        "variables": variables,
        "method": record.method,
        "seed": record.seed,
        "notes": record.notes,
        "unused": record.observations.unused,
        "diagnostics": asdict(record.diagnostics),
        "recipe": record.recipe,
        "totals": record.totals and asdict(record.totals),
        "sites": _describe_sites(record, model) if model else None,
    }
    # JSON escapes all but ASCII, so any text survives. NumPy's scalars go in as plain numbers.
    text = np.frombuffer(json.dumps(manifest, default=np.generic.item).encode(), np.uint8)
    datasets["/"] = xr.Dataset({"manifest": ("manifest_byte", text)}, attrs={_VERSION: FORMAT})
    for dataset in datasets.values():
        for variable in dataset.data_vars.values():
            variable.encoding = {"zlib": variable.ndim > 0, "_FillValue": None}
    file = io.BytesIO()
    xr.DataTree.from_dict(datasets).to_netcdf(file, engine="h5netcdf")
    return file.getvalue()


def _decode(content: bytes) -> tuple[FitRecord, dict[str, Any]]:
    import h5netcdf

    with h5netcdf.File(io.BytesIO(content), "r") as root:
        manifest = json.loads(root["manifest"][:].tobytes())
        arrays = {
            group: {name: _array(root[group][label]) for name, label in labels.items()}
            for group, labels in manifest["variables"].items()
        }
    diagnostics = manifest["diagnostics"]
    diagnostics["problems"] = tuple(diagnostics["problems"])
    totals = None
    if manifest.get("totals"):
        totals = TableTotals(**manifest["totals"])
        columns = {name: np.empty((0, len(means))) for name, means in totals.means.items()}
        counts = np.empty(0)
    else:
        columns = arrays["observed_data"]
        counts = arrays["constant_data"]["counts"]
    record = FitRecord(
        arrays["posterior"],
        arrays["sample_stats"],
        Observations(columns, counts, tuple(manifest["unused"])),
        Diagnostics(**diagnostics),
        manifest["method"],
        manifest["seed"],
        tuple(manifest["notes"]),
        manifest["recipe"],
        arrays.get("point_estimates", {}),
        totals,
    )
    return record, manifest["sites"] or {}


def _array(variable: Any) -> np.ndarray:
    """NetCDF has no booleans, so xarray marks them with an attribute."""
    return np.asarray(variable[...], variable.attrs.get("dtype"))


def _describe_sites(record: FitRecord, model: Model) -> dict[str, Any]:
    """Plain data on each site behind the fitted columns, with what it gives a few people."""
    behind = with_ancestors(model.graph, record.observations.values or model.sites)
    names = [name for name in model.sites if name in behind]
    structure = model.with_parameters(record.centre).structure
    noise = np.random.default_rng(0).standard_normal((structure.noise_size, _PEOPLE)).round(3)
    sites = {}
    for name, values in structure.run(noise, {}, names).items():
        # These people's inputs are rows of the table, which each one's values would give away.
        if model.inputs and not record.observations:
            values = values.mean(axis=0, keepdims=True)
        sites[name] = _outline(model, name) | {
            "noise": noise[model.sites[name].rows].tolist(),
            "values": np.ma.masked_invalid(values).tolist(),
        }
    return sites


def _outline(model: Model, name: str) -> dict[str, Any]:
    site = model.sites[name]
    return {
        "shape": list(site.shape),
        "level count": site.levels,
        "levels": list(map(str, model.levels.get(name, ()))),
    }


def _other_names(record: FitRecord, sites: dict[str, Any], model: Model) -> str | None:
    """A saved name that the model lacks. This and the next two say how it is another model."""
    known = getattr(model.source, "snapshot", {})
    for name, point in record.points.items():
        if name not in known or known[name].shape != point.shape:
            return f"it has no pyro.param {name!r} of the shape {point.shape}"
    for name in record.parameters:
        if name not in model.structure.parameters:
            return f"it has no parameter {name!r}"
    for name in [*record.observations.values, *sites]:
        if name not in model.sites:
            return f"it has no site {name!r}"
    if undrawn := [name for name in model.free_parameters if name not in record.parameters]:
        return f"the file has no draws of {quoted(undrawn)}"
    return None


def _other_shapes(record: FitRecord, model: Model) -> str | None:
    for name, draws in record.parameters.items():
        shape = tuple(model.structure.parameters[name].shape)
        if shape != draws.shape[2:]:
            return f"its parameter {name!r} has the shape {shape}, not {draws.shape[2:]}"
    for name, cells in record.observations.values.items():
        size = model.sites[name].size
        if size != cells.shape[1]:
            return f"its site {name!r} holds {size} numbers, not {cells.shape[1]}"
    return None


def _other_values(record: FitRecord, sites: dict[str, Any], model: Model) -> str | None:
    noise = np.zeros((model.structure.noise_size, _PEOPLE))
    expected = {name: np.array(saved["values"], float) for name, saved in sites.items()}
    held = {}
    for name, saved in sites.items():
        for aspect, value in _outline(model, name).items():
            if value != saved[aspect]:
                return f"its site {name!r} has the {aspect} {value!r}, not {saved[aspect]!r}"
        site = model.sites[name]
        if len(noise[site.rows]) == len(saved["noise"]):
            noise[site.rows] = np.reshape(saved["noise"], (-1, _PEOPLE))
        elif site.levels and len(expected[name]) > 1:
            # Another coupling takes other noise, and fits the same data equally well.
            held[name] = expected[name]
    try:
        values = model.with_parameters(record.centre).structure.run(noise, held, sites)
    except InvalidWorldError as error:
        return f"it cannot run on the saved parameters ({error})"
    for name, value in values.items():
        if len(expected[name]) == 1:
            value = value.mean(axis=0)
        finite = np.where(np.isfinite(value), value, np.nan)
        # This allows for a program that computes in single precision.
        margin = 1e-5 * np.nan_to_num(abs(values[name]), posinf=0).max()
        if not np.allclose(finite, expected[name], rtol=0, atol=margin, equal_nan=True):
            return f"its site {name!r} gives other values from the same parameters and noise"
    return None

"""A fit as xarray's and ArviZ's containers, with each row's likelihood and a replicate of it."""

from __future__ import annotations

import warnings
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.log_density import log_likelihoods
from causalexempt.inference.likelihood.terms import by_density
from causalexempt.scm.counterfactuals.factors import factorise
from causalexempt.scm.counterfactuals.integrals import Integral, Quadrature
from causalexempt.scm.roles.model import Model
from causalexempt.scm.structure.structural import as_tensors, batches
from causalexempt.scm.values.isolation import guarded
from causalexempt.scm.values.sites import Values, take
from causalexempt.work import OutOfTime, check_time, shared_out, until

if TYPE_CHECKING:
    import xarray as xr

DRAWS = ("chain", "draw")
#: Numbers in the two pointwise groups: what they hold unless asked for, and what they may hold.
USUAL_CELLS = 2**25
MAX_CELLS = 2**29
# Draws of the parameters.
_AT_ONCE = 100


def named_dataset(arrays: Values, leading: tuple[str, ...] = DRAWS, slash: str = "|") -> xr.Dataset:
    """A copy of the arrays, with the axes after ``leading`` named as ArviZ names them.

    ``slash`` stands in for that character, which a ``DataTree`` reads as a path.
    """
    import xarray as xr

    variables: dict[str, Any] = {}
    sizes: dict[str, int] = {}
    for name, array in arrays.items():
        label = name.replace("/", slash)
        suffixes = [f"_dim_{axis}" for axis in range(array.ndim - len(leading))]
        taken = {*leading, *sizes, *variables, *arrays.keys() - {name}}
        while any(label + suffix in taken for suffix in ["", *suffixes]):
            label += "_"
        dims = (*leading, *(label + suffix for suffix in suffixes))
        variables[label] = (dims, array.copy())
        sizes.update(zip(dims, array.shape, strict=True))
    return xr.Dataset(variables, {dim: np.arange(size) for dim, size in sizes.items()})


def to_arviz(
    record: FitRecord,
    model: Model | None,
    pointwise: bool | None,
    seed: int,
    n_jobs: int | None,
    end: float,
) -> Any:
    import xarray as xr

    try:
        # Version 0.23 announces its successor on import, which is no concern of our users.
        with warnings.catch_warnings(action="ignore"):
            import arviz
    except OSError as error:
        raise CausalExemptError(
            f"ArviZ cannot start, because it cannot write to its cache folder ({error}). Set "
            "XDG_CACHE_HOME to a folder that can be written. The fit itself is unharmed."
        ) from None

    table = record.observations
    known = {name: array for name, array in record.statistics.items() if not np.isnan(array).all()}
    groups: dict[str, Any] = {
        "posterior": named_dataset(record.parameters),
        "sample_stats": named_dataset(known),
    }
    if table:
        groups["observed_data"] = named_dataset(_columns(table.values), ("row",))
        groups["constant_data"] = named_dataset({"counts": table.counts}, ("row",))
    groups["posterior"].attrs.update(inference_library="causalexempt", method=record.method)
    obstacle = _obstacle(record, model, pointwise)
    if obstacle and pointwise:
        raise CausalExemptError(f"There is no pointwise log likelihood: {obstacle}.")
    if model and not obstacle:
        try:
            with until(end):
                groups |= _pointwise_groups(record, model, seed, n_jobs)
        except OutOfTime:
            obstacle = "the time limit was reached"
    if obstacle:
        groups["posterior"].attrs["no_pointwise"] = obstacle
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _obstacle(record: FitRecord, model: Model | None, pointwise: bool | None) -> str | None:
    table = record.observations
    if pointwise is False:
        return "it was not asked for"
    if model is None:
        return "the posterior was loaded without its program; use ce.load(path, scm=scm)"
    if not len(table):
        return "the draws came with no table; pass data= to ce.load or Posterior.from_draws"
    cells = prod(record.shape) * (
        int(table.counts.sum()) + sum(map(np.size, table.values.values()))
    )
    if cells > MAX_CELLS:
        return f"it would take {cells:,} numbers, and the limit is {MAX_CELLS:,}; fit fewer rows"
    if pointwise is None and (cells > USUAL_CELLS or not model.structure.vectorised):
        return "it would be large or slow; ask for it with to_arviz(pointwise=True)"
    return None


def _columns(values: Values) -> Values:
    return values | {name: cells[..., 0] for name, cells in values.items() if cells.shape[-1] == 1}


def _pointwise_groups(
    record: FitRecord, model: Model, seed: int, n_jobs: int | None
) -> dict[str, xr.Dataset]:
    """Each row's density with its latents integrated out, and its columns drawn anew."""
    table = record.observations
    parts = batches(np.array(record.thinned(prod(record.shape))), _AT_ONCE)

    def score(integral: Integral) -> tuple[np.ndarray, np.ndarray]:
        """The rows that an integral covers, and their log likelihood ``(chain, draw, row)``."""
        scores = np.empty((*record.shape, len(integral.table)))
        with guarded():
            # The model is at the posterior mean, which centres the quadrature for every draw.
            integral.adapt({})
            for batch in parts:
                check_time()
                log_mass = integral.log_mass(as_tensors(record.stacked(batch)))
                scores[*batch.T] = log_likelihoods(log_mass).numpy()
        rows, case = integral.rows
        return rows, scores[..., case]

    values = table.counted
    integrals: list[Integral] = []
    for cases in factorise(by_density(model), values):
        if not cases.factor.fault:
            coarse = Quadrature.of(model, cases, values, {})
            integrals += (coarse.finer() or coarse).integrals(_AT_ONCE)
    by_row = np.zeros((*record.shape, len(table)))
    for rows, scores in shared_out("Scoring each row", score, integrals, n_jobs):
        by_row[..., rows] += scores
    # Cross-validation leaves out one person, so a row is repeated for each that it stands for.
    by_person = by_row.repeat(table.counts.astype(int), axis=2)

    # Each column is drawn given its observed parents. Inputs stay as they are.
    replicates = {
        name: np.tile(cells, (*record.shape, 1, 1)) for name, cells in table.values.items()
    }
    questions = [(name, "natural") for name in values if name not in model.inputs]
    rng = np.random.default_rng(seed)
    for batch in parts:
        check_time()
        noise = rng.standard_normal((model.structure.noise_size, len(batch), len(table)))
        theta = take(record.stacked(batch), np.s_[:, None])
        for (name, _), cells in model.structure.ask(noise, table.values, questions, theta).items():
            replicates[name][*batch.T] = cells
    return {
        "log_likelihood": named_dataset({"people": by_person}, (*DRAWS, "person")),
        "posterior_predictive": named_dataset(_columns(replicates), (*DRAWS, "row")),
    }

"""A fit as ArviZ's container."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError
from causalexempt.inference.draws.containers import DRAWS, named_dataset
from causalexempt.inference.draws.pointwise import log_likelihood, replicates
from causalexempt.inference.draws.record import FitRecord
from causalexempt.scm.roles.model import Model

#: Numbers in the two pointwise groups: what they hold unless asked for, and what they may hold.
USUAL_CELLS, MAX_CELLS = 2**25, 2**29


def to_arviz(record: FitRecord, model: Model | None, pointwise: bool | None, seed: int) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        # Version 0.23 announces its successor on import, which is no concern of our users.
        warnings.simplefilter("ignore")
        try:
            import arviz
        except OSError as error:
            raise CausalExemptError(
                f"ArviZ cannot start, because it cannot write to its cache folder ({error}). Set "
                "XDG_CACHE_HOME to a folder that can be written. The fit itself is unharmed."
            ) from None

    seen = record.observations
    statistics = {n: own for n, own in record.statistics.items() if not np.isnan(own).all()}
    groups: dict[str, Any] = {
        "posterior": named_dataset(record.parameters, DRAWS, slash="|"),
        "sample_stats": named_dataset(statistics, DRAWS),
        "observed_data": named_dataset(_columns(seen.values), ("row",), slash="|"),
        "constant_data": named_dataset({"counts": seen.counts}, ("row",)),
    }
    groups["posterior"].attrs.update(inference_library="causalexempt", method=record.method)
    if reason := _obstacle(record, model, pointwise):
        if pointwise:
            raise CausalExemptError(f"There is no pointwise log likelihood: {reason}.")
        groups["posterior"].attrs["no_pointwise"] = reason
    elif model is not None:
        # Cross-validation leaves out one person, so a row is repeated for each that it stands for.
        each = log_likelihood(record, model).repeat(seen.counts.astype(np.int64), axis=2)
        groups["log_likelihood"] = named_dataset({"people": each}, (*DRAWS, "person"))
        drawn = _columns(replicates(record, model, seed))
        groups["posterior_predictive"] = named_dataset(drawn, (*DRAWS, "row"), slash="|")
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _obstacle(record: FitRecord, model: Model | None, pointwise: bool | None) -> str | None:
    seen = record.observations
    if pointwise is False:
        return "it was not asked for"
    if model is None:
        return "the posterior was loaded without its program; use ce.load(path, scm=scm)"
    if not len(seen):
        return "the draws came with no table; pass data= to Posterior.from_draws"
    cells = np.prod(record.shape) * (
        int(seen.counts.sum()) + sum(own.size for own in seen.values.values())
    )
    if cells > MAX_CELLS:
        return f"it would take {cells:,} numbers, and the limit is {MAX_CELLS:,}; fit fewer rows"
    if pointwise is None and (cells > USUAL_CELLS or not model.structure.vectorised):
        return "it would be large or slow; ask for it with to_arviz(pointwise=True)"
    return None


def _columns(values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: own[..., 0] if own.shape[-1] == 1 else own for name, own in values.items()}

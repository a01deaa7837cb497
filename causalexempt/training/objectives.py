"""Each penalty by its name, made ready for one table, so that a step costs as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from causalexempt.audits.query import unpacked
from causalexempt.errors import CausalExemptError, check_known, quoted, warn
from causalexempt.tables.numbers import Bands
from causalexempt.training import gaussian
from causalexempt.training.counterfactual import CounterfactualPenalty
from causalexempt.training.inputs import Encoder, positions
from causalexempt.training.penalties import binned
from causalexempt.training.targets import Target

PENALTIES = ("mi", "unique", "cmi", "eo", "counterfactual")

#: From the network, a batch's logits and rows, and the share of training that is done.
Objective = Callable[[nn.Module, Tensor, Tensor, float], Tensor]

_PEOPLE_IN_A_STRATUM, _MOST_BINS = 16, 16
# The counterfactual penalty's temperature falls from 1 to this over the training.
_COLDEST = 0.1


@dataclass(frozen=True)
class TrainingTable:
    """The training rows. ``critical`` and ``also_given`` are places in ``frame``."""

    frame: pd.DataFrame
    encoder: Encoder
    inputs: Tensor
    target: Target
    groups: Tensor | None
    critical: list[int]
    also_given: list[int]


def observational(
    name: str, table: TrainingTable, bins: Any, batch_size: int, seed: int
) -> Objective:
    groups = table.groups
    if groups is None:
        raise CausalExemptError(
            f"penalty={name!r} needs each person's group: fit(X, y, sensitive_features=...)."
        )
    given = [*table.critical, *table.also_given] if name == "cmi" else table.critical
    measure: Callable[..., Tensor]
    if name == "eo":
        labels = table.target.labels
        strata = binned(labels, _MOST_BINS) if table.target.is_amount else labels.long()
        measure, beside = gaussian.conditional_information, [groups, strata]
    elif name == "mi" or not given:
        measure, beside = gaussian.information, [groups]
    elif name == "unique":
        critical = table.inputs[:, table.encoder.outputs(given)]
        measure, beside = gaussian.unique_information, [groups, critical]
    else:
        strata = _strata(table, given, bins, batch_size, seed)
        measure, beside = gaussian.conditional_information, [groups, strata]

    def objective(network: nn.Module, logits: Tensor, rows: Tensor, done: float) -> Tensor:
        scores = table.target.scores(logits)
        return gaussian.over_classes(measure, scores, *(own[rows] for own in beside))

    return objective


def counterfactual(scm: Any, table: TrainingTable, batch_size: int, seed: int) -> Objective:
    if scm is None:
        raise CausalExemptError("penalty='counterfactual' needs a causal model: pass scm=.")
    sites = site_columns(scm, table.frame)
    names = list(sites)
    penalty = CounterfactualPenalty(
        scm,
        features=sites.values(),
        critical=[sites[names[at]] for at in table.critical],
        transform=lambda simulated: _encoded(simulated[names], table),
        batch_size=batch_size,
        seed=seed,
    ).to(table.inputs)
    _warn_if_unlike(penalty, table, names)

    def objective(network: nn.Module, logits: Tensor, rows: Tensor, done: float) -> Tensor:
        penalty.temperature = _COLDEST**done
        return penalty.of_amount(network) if table.target.is_amount else penalty(network)

    return objective


def site_columns(scm: Any, frame: pd.DataFrame) -> dict[str, str]:
    """The SCM's name for each column, in order, with its site. An array holds its features."""
    model = unpacked(scm)[1]
    sites = model.columns.homes
    names = list(frame)
    if not all(isinstance(name, str) for name in names):
        names = [column for name in model.features for column in model.sites[name].columns]
        if len(names) != frame.shape[1]:
            raise CausalExemptError(
                f"X has {frame.shape[1]} columns with no names, and the SCM's features are "
                f"{quoted(names)}. Pass a DataFrame whose columns are named as its sites."
            )
    check_known(names, list(sites), kind="site of the SCM for the column", argument="X")
    return {name: sites[name] for name in names}


def _encoded(simulated: pd.DataFrame, table: TrainingTable) -> np.ndarray:
    for at, (name, made) in enumerate(simulated.items()):
        given = table.frame.iloc[:, at]
        words = at in table.encoder.nominal or isinstance(made.dtype, pd.CategoricalDtype)
        if words and not set(map(str, made.unique())) & set(map(str, given.unique())):
            raise CausalExemptError(
                f"The SCM gives {name!r} as {quoted(made.unique()[:3].tolist())}, and X has "
                f"{quoted(given.unique()[:3].tolist())}. Write the column as scm.sample() does."
            )
    return table.encoder(simulated)


def _warn_if_unlike(
    penalty: CounterfactualPenalty, table: TrainingTable, names: Sequence[str]
) -> None:
    """Twins are of no use if X was rescaled, or comes from another population."""
    mean, spread = penalty._moments()
    own, seen = table.inputs.mean(0), table.inputs.std(0)
    allowed = 0.25 + 4 / len(table.inputs) ** 0.5
    shifted, rescaled = (mean - own).abs() > allowed, (spread - seen).abs() > allowed
    odd = set(torch.nonzero(shifted | rescaled).ravel().tolist())
    if unlike := [name for at, name in enumerate(names) if odd & {*table.encoder.outputs([at])}]:
        warn(
            f"The SCM's people differ from the rows of X in {quoted(unlike)}, so their twins may "
            "say little of this network. Give X in the SCM's own units, with no scaler before."
        )


def _strata(
    table: TrainingTable, given: list[int], bins: Any, batch_size: int, seed: int
) -> Tensor:
    """Bins over the whole table. Where their product would leave a batch too thin, clusters."""
    frame, cuts = table.frame, {}
    for name, own in (bins or {}).items():
        cuts[positions(name, list(frame), "bins")[0]] = Bands(own, f"bins for {name!r}")
    most = max(batch_size // _PEOPLE_IN_A_STRATUM, 2)
    each = int(np.clip(round(most ** (1 / len(given))), 2, _MOST_BINS))
    codes = []
    for at in given:
        column = frame.iloc[:, at]
        if at in table.encoder.nominal:
            codes.append(pd.factorize(column)[0])
        elif at in cuts:
            codes.append(cuts[at].index(column.to_numpy()))
        else:
            codes.append(binned(torch.tensor(column.to_numpy(float)), each).numpy())
    strata = np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1].ravel()
    if strata.max() >= 4 * most and not cuts:
        points = table.inputs[:, table.encoder.outputs(given)].cpu().numpy()
        strata = KMeans(most, random_state=seed).fit_predict(points)
    return torch.as_tensor(strata, dtype=torch.long, device=table.inputs.device)

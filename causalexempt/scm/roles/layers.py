"""A network's hidden layers as sites, which the paper's section VIII proposes to exempt.

A layer's site is computed from the features and from the sites of the layers before it. Whatever
comes after it, the prediction included, runs with the layer's units set to that site's value.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causalexempt.errors import CausalExemptError
from causalexempt.predictors.modules import TappedNetwork
from causalexempt.predictors.trained import Adapter
from causalexempt.scm.roles.building import with_root, with_rules
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.predictors import Predictor, make_predictor
from causalexempt.scm.structure.rules import Rule
from causalexempt.scm.values.precision import Float64
from causalexempt.scm.values.sites import Values


def with_layers(model: Model, module: Any, layers: Any, sample: Values) -> Model:
    """The model, whose predictor is ``module``, with the argument ``layers`` as more sites."""
    predictor: Any = model.predictor
    network = TappedNetwork(module, predictor.adapter.respond, layers)
    for name in network.run(model.columns.frame(sample))[1]:
        if not isinstance(name, str) or name in (*model.structure.mechanisms, model.output):
            raise CausalExemptError(f"layers: {name!r} cannot name a new site. Choose another.")
        units = Adapter(partial(_units, network, name))
        reader = make_predictor([units], model.columns.only(model.features), sample, None)
        sample = sample | {name: reader(sample)}
        rule = Rule(name, model.features, partial(_on_rows, reader))
        rounding = model.layer_rounding | {name: reader.rounding}
        model = replace(model, features=(*model.features, name), layer_rounding=rounding)
        model = with_rules(with_root(model, name, torch.tensor(sample[name][0])), [rule])
        network = replace(network, held=network.held | {name: model.sites[name].columns})
    adapter = replace(predictor.adapter, respond=network.answer)
    features = model.columns.only(model.features)
    return replace(model, predictor=replace(predictor, adapter=adapter, features=features))


def _units(network: TappedNetwork, name: str, people: Any) -> Tensor:
    """In float64, like any site. In float32, one person's units would vary with the batch."""
    with Float64({}):
        return network.run(people)[1][name]


def _on_rows(reader: Predictor, rows: np.ndarray) -> np.ndarray:
    return reader.on_rows(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1)

"""What users must be told about how their program was read."""

from collections.abc import Collection
from itertools import product

from causalexempt.errors import CausalExemptError, quoted, warn
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import ROW, with_ancestors, without


def warn_if_slow(model: Model) -> None:
    if not model.structure.vectorised and model.structure.plate_size == 1:
        warn(
            "The program cannot be vectorised, so it runs one person at a time, which is slow: "
            f"{model.structure.fallback}. "
            "For speed, replace Python `if` and .item() with torch.where and indexing, and have "
            "NumPy code allow for a first axis of people, as x[..., 0] and x.sum(-1) do."
        )


def assumption_notes(model: Model, read: Collection[str]) -> list[str]:
    """What the prediction is, and the couplings behind the sites ``read``.

    It warns if the result rests on an arbitrary order of levels.
    """
    notes = list(predictor_notes(model))
    behind = with_ancestors(model.graph, read)
    sites: dict[str, list[str]] = {"monotone": [], "gumbel": []}
    for name, kind in model.couplings.items():
        if name in behind:
            sites[kind].append(name)
    for kind, names in sites.items():
        if names:
            notes.append(
                f"How {quoted(names)} would change for the same person is an assumption that no "
                f"data can check. This uses the {kind} coupling."
            )
    chosen = () if isinstance(model.coupling, str) else model.coupling
    arbitrary = [
        name for name in sites["monotone"] if model.sites[name].nominal and name not in chosen
    ]
    if arbitrary:
        notes.append(
            f"The result depends on the order of the levels of {quoted(arbitrary)}, through the "
            'monotone coupling. If the order means nothing, pass coupling="gumbel"; if it is '
            f'real, say so with coupling={{"{arbitrary[0]}": "monotone"}}.'
        )
        warn(notes[-1])
    return notes + learned_notes(model)


def learned_notes(model: Model) -> list[str]:
    if not model.learned:
        return []
    return [
        f"{quoted(model.learned)} are point estimates. No interval allows for their error, so "
        "intervals are too narrow."
    ]


def confounder_names(model: Model) -> tuple[str, ...]:
    """The confounders' sites, with the inputs that are read in place of the table's row."""
    names = [name for name in model.confounders if name not in {ROW, *model.indicators}]
    if ROW in model.confounders:
        outside = without(model.graph, model.protected)
        read = with_ancestors(outside, outside.nodes & {*model.features, *model.read, model.output})
        names[:0] = [name for name in model.inputs if name in read]
    return tuple(names)


def input_notes(model: Model, changed: Collection[str]) -> list[str]:
    """Say which other inputs go with the ``changed`` ones in the table, yet do not follow them.

    One that is computed from the group is refused.
    """
    inputs = model.arguments
    if not inputs:
        return []
    moved = [name for name in inputs.sites if name in changed]
    read = [
        name
        for name in inputs.sites
        if name not in moved and (model.graph.out_degree(name) or name in model.features)
    ]
    for name, source in product(read, filter(model.protected.__contains__, moved)):
        if inputs.is_made_from(name, source):
            raise CausalExemptError(
                f"The input {name!r} is made from {source!r}, as an interaction or a dummy is, but "
                "would not follow a change in it. Compute that column inside the program."
            )
    tied = [name for name in read if any(inputs.are_associated(name, other) for other in moved)]
    if not tied:
        return []
    return [
        f"The inputs {quoted(tied)} are associated with {quoted(moved)}, but have no mechanism, so "
        "they do not follow a change in it. This sees only the direct path, and paths through "
        "sample sites. To count the rest, make them sample sites, or use ce.fit_graph."
    ]


def confounder_notes(model: Model) -> list[str]:
    names = confounder_names(model)
    if not names:
        return []
    notes = [
        f"{quoted(names)} count as causes of both {quoted(model.protected)} and what is audited. "
        "The bits and effects are those of a world in which the group is drawn apart from them, "
        "and they are latents like any other. So visible is not the disparity that a table would "
        "show, and what they carry, which can be redlining, is not counted.",
        *input_notes(model, model.protected),
    ]
    if share := model.check_twins():
        notes.append(
            f"For about {share:.0%} of people, {quoted(names)} allow only one group. Their twins "
            "rest on the mechanisms alone, since no such person exists."
        )
    return notes


def predictor_notes(model: Model) -> tuple[str, ...]:
    if model.predictor:
        return model.predictor.adapter.notes
    return ()


def unread_notes(model: Model, critical: tuple[str, ...]) -> list[str]:
    """Point out sites that nothing reads, as happens when a site's return value is dropped."""
    roles = dict.fromkeys((*model.protected, *critical))
    unread = [name for name in roles if not model.graph[name] and name not in model.output_sources]
    if not unread:
        return []
    return [
        f"No other site reads {quoted(unread)}. If one should, have it use the value that "
        "pyro.sample or pyro.deterministic returns, not the one passed in."
    ]


def constant_notes(model: Model) -> list[str]:
    """Say, of a fitted model, which weights the fit left alone."""
    names = [name for name in model.structure.constants if name not in model.learned]
    if not names:
        return []
    return [
        f"Each pyro.param ({quoted(names)}) was not fitted, and keeps the value that it had when "
        "the SCM was made. To fit one, name it in learn=, or give it a prior with pyro.sample."
    ]

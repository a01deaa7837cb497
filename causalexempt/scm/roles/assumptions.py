"""What users must be told about how their program was read."""

from collections.abc import Collection

from causalexempt.errors import quoted, warn
from causalexempt.scm.couplings.rows import ROW
from causalexempt.scm.programs.handler import Source
from causalexempt.scm.roles.model import Model, check_twins
from causalexempt.scm.values.ancestry import with_ancestors, without


def warn_if_slow(model: Model) -> None:
    if not model.structure.vectorised and model.structure.plate_size == 1:
        warn(
            "The program cannot be vectorised, so it runs one person at a time, which is slow: "
            f"{model.structure.fallback}. "
            "For speed, replace Python `if`, .item(), torch.tensor([site, ...]) and NumPy with "
            "torch.where, indexing and torch.stack."
        )


def assumption_notes(model: Model, read: Collection[str]) -> list[str]:
    """What the prediction is, and the couplings behind the sites ``read``."""
    return [*predictor_notes(model), *_coupling_notes(model, read), *learned_notes(model)]


def learned_notes(model: Model) -> list[str]:
    if not model.learned:
        return []
    return [
        f"{quoted(model.learned)} are point estimates. No interval allows for their error, so "
        "intervals are too narrow."
    ]


def confounder_names(model: Model) -> tuple[str, ...]:
    """The confounders' sites, with the inputs that are read in place of the table's row."""
    if ROW not in model.confounders:
        return tuple(name for name in model.confounders if name not in model.indicators)
    outside = without(model.graph, model.protected)
    read = {name for name in outside if name in (*model.features, *model.read, model.output)}
    read = with_ancestors(outside, read)
    return (*(n for n in model.inputs if n in read), *(n for n in model.confounders if n != ROW))


def input_notes(model: Model, changed: Collection[str]) -> list[str]:
    """Say which other inputs go with the ``changed`` ones in the table, yet do not follow them."""
    source = model.source
    if not (isinstance(source, Source) and source.inputs):
        return []
    if not (moved := [name for name in model.inputs if name in changed]):
        return []
    others = [
        n
        for n in model.inputs
        if n not in moved and (model.graph.out_degree(n) or n in model.features)
    ]
    if not (tied := [n for n in others if any(source.inputs.are_associated(n, m) for m in moved)]):
        return []
    return [
        f"The inputs {quoted(tied)} are associated with {quoted(moved)}, but have no mechanism, so "
        "they do not follow a change in it. This sees only the direct path, and paths through "
        "sample sites. To count the rest, make them sample sites, or use ce.fit_graph."
    ]


def confounder_notes(model: Model) -> list[str]:
    if not (names := confounder_names(model)):
        return []
    notes = [
        f"{quoted(names)} count as causes of both {quoted(model.protected)} and what is audited. "
        "The bits and effects are those of a world in which the group is drawn apart from them, "
        "and they are latents like any other. So visible is not the disparity that a table would "
        "show, and what they carry, which can be redlining, is not counted.",
        *input_notes(model, model.protected),
    ]
    if share := check_twins(model):
        notes.append(
            f"For about {share:.0%} of people, {quoted(names)} allow only one group. Their twins "
            "rest on the mechanisms alone, since no such person exists."
        )
    return notes


def predictor_notes(model: Model) -> tuple[str, ...]:
    return model.predictor.adapter.notes if model.predictor else ()


def _coupling_notes(model: Model, read: Collection[str]) -> list[str]:
    """Name the couplings behind the sites ``read``, and warn of an arbitrary order."""
    behind = with_ancestors(model.graph, read)
    couplings = {name: used for name, used in model.couplings.items() if name in behind}
    notes = []
    for coupling in ("monotone", "gumbel"):
        if sites := [name for name, used in couplings.items() if used == coupling]:
            notes.append(
                f"How {quoted(sites)} would change for the same person is an assumption that no "
                f"data can check. This uses the {coupling} coupling."
            )
    chosen = () if isinstance(model.coupling, str) else model.coupling
    if arbitrary := [
        name
        for name, used in couplings.items()
        if used == "monotone" and model.sites[name].nominal and name not in chosen
    ]:
        notes.append(
            f"The result depends on the order of the levels of {quoted(arbitrary)}, through the "
            'monotone coupling. If the order means nothing, pass coupling="gumbel"; if it is '
            f'real, say so with coupling={{"{arbitrary[0]}": "monotone"}}.'
        )
        warn(notes[-1])
    return notes


def unread_notes(model: Model, critical: tuple[str, ...]) -> list[str]:
    """Point out sites that nothing reads, as happens when a site's return value is dropped."""
    roles = dict.fromkeys((*model.protected, *critical))
    unread = [n for n in roles if not model.graph.out_degree(n) and n not in model.output_sources]
    if not unread:
        return []
    return [
        f"No other site reads {quoted(unread)}. If one should, have it use the value that "
        "pyro.sample or pyro.deterministic returns, not the one passed in."
    ]


def constant_notes(model: Model) -> list[str]:
    """Say, of a fitted model, which weights the fit left alone."""
    if not (names := [name for name in model.structure.constants if name not in model.learned]):
        return []
    return [
        f"Each pyro.param ({quoted(names)}) was not fitted, and keeps the value that it had when "
        "the SCM was made. To fit one, name it in learn=, or give it a prior with pyro.sample."
    ]

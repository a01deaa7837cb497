"""How much freedom each mechanism gets: as much as the user asks for, or the data can bear."""

from collections.abc import Collection, Sequence
from itertools import combinations
from math import inf, prod

from causalexempt.errors import quoted
from causalexempt.inference.graphs.design import EncodedVariable, RegressionTerm
from causalexempt.inference.graphs.recipe import MechanismForm
from causalexempt.inference.graphs.specs import ENDS

# A rule of thumb against overfitting, which the manual states.
_PEOPLE_PER_PARAMETER = 40
# Limits on work: the parameters of a table, by default and when a flexible form was asked for.
_MAX_TABLE = 128
_MAX_ASKED_TABLE = 512
# A limit on work: the parameters beyond the linear form. A chain's faster fit takes twice as many.
_MAX_EXTRAS = 24

_REGRESSIONS = {
    "continuous": "regression",
    "positive": "regression of its logarithm",
    "zero-inflated": "logistic regression for 0 and regression of its logarithm",
    "share": "regression of its logit, and logistic one for any exact 0 or 1,",
    "count": "negative binomial regression",
    "binary": "logistic regression",
    "ordered": "proportional-odds regression",
    "categorical": "multinomial logistic regression",
}
_ROOTS = {
    "continuous": "normal",
    "positive": "log-normal",
    "count": "negative binomial",
    "zero-inflated": "0 or log-normal",
    "share": "logit-normal, or exactly at an end",
}


def choose_form(
    variable: EncodedVariable,
    parents: Sequence[EncodedVariable],
    protected: Collection[str],
    asked: str | None,
    people: float,
    leading: Collection[str],
) -> MechanismForm:
    """``people`` is how many have a value.

    Only a chain has ``leading`` columns. Their curves and pairs come first.
    """
    names = [parent.name for parent in parents]
    affordable = people / _PEOPLE_PER_PARAMETER
    if variable.levels and all(parent.levels for parent in parents):
        largest = {"linear": 0, "flexible": _MAX_ASKED_TABLE, None: min(affordable, _MAX_TABLE)}
        free = not parents or {variable.name, *names}.issubset(protected)
        size = (len(variable.levels) - 1) * prod(len(parent.levels) for parent in parents)
        if free or size <= largest[asked]:
            return MechanismForm(names, table=True)
    measured = [parent for parent in parents if parent.kind != "latent"]
    # A curve or a free shape in a child could stand in for its latent parent.
    if asked == "linear" or (asked is None and len(measured) < len(parents)):
        return MechanismForm(names)

    equations = variable.width + len(variable.ends)
    intercepts = max(len(variable.levels), 2)
    if leading and variable.levels:
        # A chain fits each choice between levels alone.
        equations = intercepts = 1
    room = inf
    if asked is None:
        used = intercepts + equations * sum(parent.width for parent in parents)
        room = min(affordable - used, 2 * _MAX_EXTRAS if leading else _MAX_EXTRAS)
    shape_size = 2 + sum(parent.width for parent in parents if parent.nominal)
    # A heap hides a tail, or else leaves the likelihood of a free shape with no maximum.
    shaped = variable.continuous and not variable.heaped and shape_size <= room
    if shaped:
        room -= shape_size

    curves = [RegressionTerm([parent], curve=True) for parent in parents if len(parent.knots) > 2]
    pairs = sorted(
        map(RegressionTerm, combinations(measured, 2)),
        key=lambda term: (set(term.names).isdisjoint(protected), term.size),
    )
    kept = []
    for term in sorted(curves + pairs, key=lambda term: not term.is_within(leading)):
        if term.size * equations <= room:
            room -= term.size * equations
            kept.append(term)
    return MechanismForm(
        names,
        curves=[term.names[0] for term in kept if term.curve],
        pairs=[term.names for term in kept if not term.curve],
        shaped=shaped,
    )


def describe(variable: EncodedVariable, form: MechanismForm) -> str:
    """A column's mechanism in words."""
    kind = variable.kind
    opening = f"{variable.name!r} is {'a share' if kind == 'share' else kind}"
    if len(variable.levels) > 2:
        opening += f" with {len(variable.levels)} levels"
    if kind == "ordered":
        opening += f", from {variable.levels[0]!r} to {variable.levels[-1]!r}"
    if masses := [end for end in variable.ends if end not in ENDS[kind]]:
        opening += f", with a point mass at {quoted(masses)}"
    if not form.parents:
        if form.table:
            return f"{opening}: free shares."
        return f"{opening}: {'with a free skew and tail' if form.shaped else _ROOTS[kind]}."
    if form.table:
        return f"{opening}: free shares for each value of {quoted(form.parents)}."
    extras = []
    if form.curves:
        extras.append(f"curves in {quoted(form.curves)}")
    if form.pairs:
        extras.append(f"interactions of {', '.join(f'{a!r} * {b!r}' for a, b in form.pairs)}")
    if form.shaped:
        extras.append("noise of a free shape")
    regression = "tree of logistic regressions" if form.tree else _REGRESSIONS[kind]
    regression += f" on {quoted(form.parents)}"
    if extras:
        return f"{opening}: a flexible {regression}, with {'; '.join(extras)}."
    return f"{opening}: a linear {regression}."

"""Each column's mechanism in words."""

from causalexempt.errors import quoted
from causalexempt.inference.graphs.recipe import Form, Variable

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
_ROOTS = {"continuous": "normal", "positive": "log-normal", "count": "negative binomial"}
_ROOTS |= {"zero-inflated": "0 or log-normal", "share": "logit-normal, or exactly at an end"}


def describe(variable: Variable, mechanism: Form) -> str:
    kind, parents, count = variable.kind, quoted(mechanism.parents), len(variable.levels)
    opening = (
        f"{variable.name!r} is "
        f"{'a share' if kind == 'share' else kind}{f' with {count} levels' if count > 2 else ''}"
    )
    if kind == "ordered":
        opening += f", from {variable.levels[0]!r} to {variable.levels[-1]!r}"
    if mechanism.table:
        return f"{opening}: free shares{f' for each value of {parents}' if parents else ''}."
    if not parents:
        distribution = "with a free skew and tail" if mechanism.shaped else _ROOTS[kind]
        return f"{opening}: {distribution}."
    extras = []
    if mechanism.curves:
        extras.append(f"curves in {quoted(mechanism.curves)}")
    if mechanism.pairs:
        extras.append(f"interactions of {', '.join(f'{a!r} * {b!r}' for a, b in mechanism.pairs)}")
    if mechanism.shaped:
        extras.append("noise of a free shape")
    form = "flexible" if extras else "linear"
    detail = f", with {'; '.join(extras)}" if extras else ""
    return f"{opening}: a {form} {_REGRESSIONS[kind]} on {parents}{detail}."

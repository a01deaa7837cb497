"""``ce.remedy``: each person's expected pay, and the raises that close the gaps."""

import time
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.balancing.features import features_of
from causalexempt.contrasts.balancing.sieve import Sieve, WeightedRidge, beside, indicators
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.outcomes import sign_of
from causalexempt.contrasts.reading import amounts
from causalexempt.contrasts.sample import ROUNDING
from causalexempt.errors import CausalExemptError, Caveat, check_known, one_name
from causalexempt.estimates.contrast import is_known
from causalexempt.followups.people import AuditedTable
from causalexempt.observational.audit import audit_grouped
from causalexempt.observational.interactions import outcome_form
from causalexempt.results.audit.table import DataAudit
from causalexempt.results.calls import recorded
from causalexempt.results.followups.remedy import ClosingCost, Remedy
from causalexempt.tables.cells import merge_equal
from causalexempt.tables.numbers import merge_rounding


@recorded
def remedy(
    data: Any,
    *,
    protected: str | Iterable[str],
    output: str,
    critical: str | Iterable[str],
    favourable: str,
    budget: float | None = None,
    rule: str = "shortfall",
    **arguments: Any,
) -> Remedy:
    """Work out what it costs to close the unexplained gaps in pay or prices, and who gets what.

    Only a group with a gap found against it gets raises, and nobody's pay is cut.

    Parameters
    ----------
    data : frame, dict or path
        The table, as for ``audit_data``.
    protected : str or list of str
        The columns whose combinations are the groups.
    output : str
        The column of pay or prices, which are never negative.
    critical : str or list of str
        The columns that the output may rightly depend on. May be empty.
    favourable : {"high", "low"}
        ``"high"`` for pay, which is raised, and ``"low"`` for a price, which is refunded.
    budget : float, optional
        The most to spend on the people of the table. If that is too little, every raise is cut by
        the same share.
    rule : {"shortfall", "flat"}, default="shortfall"
        Whether a group's money is shared in proportion to how far each person is below their
        expected pay, or as one percentage for all.
    **arguments
        Others of ``audit_data``, for the audits before and after, such as ``by``, ``seed``,
        ``n_jobs`` and ``time_limit``. By default ``reference`` is the largest group or, if a gap
        is found in favour of others, the best treated of those. With ``weights`` the raises close
        the weighted gap, so their plain sum, ``spent``, need not be the ``cost``.

    Returns
    -------
    Remedy
        ``cost`` closes the gaps, ``raises`` has each person's, and ``after`` is the audit then.

    Raises
    ------
    CausalExemptError
        If the budget or anyone's pay is negative, or as ``audit_data`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM") * 25, "pay": [43, 51, 49, 51] * 25}
    >>> roles = {"protected": "sex", "output": "pay", "critical": (), "reference": "M"}
    >>> result = ce.remedy(table, favourable="high", **roles)
    >>> round(result.cost, 6), result.raises["raise"][:2].round(6).tolist()
    (150.0, [6.0, 0.0])
    """
    sign = sign_of(favourable)
    if not sign:
        raise CausalExemptError(
            f"favourable is 'high' for pay or 'low' for prices, not {favourable!r}."
        )
    check_known([rule], ("shortfall", "flat"), kind="rule", argument="rule")
    if budget is not None:
        if not (isinstance(budget, Real) and 0 <= budget < np.inf):
            raise CausalExemptError(
                f"budget must be a number that is not negative, or None for any, not {budget!r}."
            )
        budget = float(budget)
    output = one_name(output, "output")
    arguments.update(protected=protected, output=output, critical=critical, favourable=favourable)
    table = AuditedTable(data, arguments, ("threshold", "slate", "top"), {})
    grouped = table.grouped
    pay = amounts(grouped.cells, output, "output")

    halfway = (time.time() + grouped.deadline) / 2
    before = _audit(replace(grouped, deadline=halfway), arguments)
    found = [gap for gap in before.evidence.gaps if gap.found and is_known(gap.levels)]
    favoured = list(filter(before.evidence.favours, found))
    if favoured and arguments.get("reference") is None:
        best = max(favoured, key=lambda gap: sign * gap.unexplained.value)
        grouped = replace(grouped, reference=grouped.groups.index(best.levels))
        before = _audit(grouped, arguments)
    table.notes += [note for note in before.notes if isinstance(note, Caveat)]
    if before.contrast.scale.counted:
        raise CausalExemptError(f"output: {output!r} is a decision, and a remedy needs an amount.")
    expected = _expected(grouped, pay)

    cost = ClosingCost(before.evidence.gaps, sign)
    shortfalls = (sign * (expected - pay)).clip(0)
    raises = np.zeros(len(pay))
    for gap in cost.harmed:
        member = grouped.z == grouped.groups.index(gap.levels)
        # With nobody below their expected pay the rule is flat, and with no pay, one sum for all.
        choices = [shortfalls] * (rule == "shortfall") + [pay, member]
        shares = next(shares for shares in choices if shares[member].any()) * member
        raises += shares * abs(gap.unexplained.value) / grouped.sample.mean(shares, member).value
    if sign < 0:
        raises = np.minimum(raises, pay)
    if budget is not None:
        # Just under, since a sum in another order may round up.
        raises *= min(budget * (1 - 1e-12) / (grouped.counted @ raises or 1), 1)

    after = before
    if raises.any():
        raised = pd.Categorical(merge_rounding(pay + sign * raises))
        frame = grouped.cells.frame.assign(**{output: raised})
        after = _audit(replace(grouped, cells=replace(grouped.cells, frame=frame)), arguments)
    people = pd.DataFrame({"expected": expected, "raise": raises}, grouped.cells.origin)
    index = table.frame.index
    people = people.reindex(range(len(index))).fillna({"raise": 0.0}).set_axis(index)
    return Remedy(
        **table.fields(before.contrast),
        estimates={"cost": cost},
        closing=cost,
        budget=budget,
        rule=rule,
        spent=float(grouped.counted @ raises),
        recipients=int(grouped.counted @ (raises > 0)),
        raises=people,
        before=before,
        after=after,
    )


def _audit(grouped: GroupedTable, arguments: dict[str, Any]) -> DataAudit:
    """What ``audit_data`` gives for these people."""
    merged = grouped.with_people(*merge_equal(grouped.cells.frame, grouped.cells.people))
    return audit_grouped(merged, arguments["favourable"], arguments.get("n_jobs"))


def _expected(grouped: GroupedTable, pay: np.ndarray) -> np.ndarray:
    """The reference's pay at each person's critical features: by ridge, on the audit's own terms.

    It is one function of those features for everyone, as a held-out prediction would not be. It is
    shrunk towards a fit to everyone, which serves where the reference has nobody.
    """
    features = features_of(grouped.cells, grouped.roles.critical, [pay])
    form = outcome_form(features, grouped.sample, pay)
    observed = form.ratios(pay)
    sieve = Sieve(features, grouped)
    terms = sieve.terms(np.arange(len(pay)))
    mass = grouped.sample.mass
    groups = indicators(grouped.z, len(grouped.groups))
    others = grouped.others
    penalties = np.append(sieve.penalties, np.full(len(others), ROUNDING))
    pooled = WeightedRidge(beside(terms, groups[:, others]), mass, penalties)
    ratios = terms @ pooled.coefficients(observed)[: terms.shape[1]]
    ridge = WeightedRidge(terms, mass * (grouped.z == grouped.reference), sieve.penalties)
    ratios += terms @ ridge.coefficients(observed - ratios)
    return (form.base + form.scale * ratios).clip(0)

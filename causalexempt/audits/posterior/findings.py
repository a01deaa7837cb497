"""The audits of all draws, and the one result that they make."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from causalexempt.audits.posterior.draws import Draws
from causalexempt.audits.request import Request
from causalexempt.results.audit import Audit, PosteriorAudit, SplitValue
from causalexempt.results.estimate import Split
from causalexempt.results.uncertainty import Credible


@dataclass(frozen=True)
class Findings:
    """What was found in each draw.

    Attributes
    ----------
    anchor
        The full audit of one draw, whose notes and assumptions are those of all.
    errors
        The simulation error of each number.
    best
        Each draw's best U_a.
    splits
        Each split's value in each draw, if they were asked for.
    """

    anchor: Audit
    values: Mapping[str, np.ndarray]
    errors: Mapping[str, float]
    best: Sequence[tuple[str, ...]]
    splits: Mapping[tuple[str, ...], np.ndarray]
    converged: bool
    notes: Sequence[str]


def posterior_result(request: Request, draws: Draws, found: Findings) -> PosteriorAudit:
    anchor, notes = found.anchor, [*found.notes, *found.anchor.notes]
    values = {name: found.values[name] for name in anchor._uncertainty}
    undefined = [name for name, own in values.items() if np.isnan(own).any()]
    if undefined:
        notes.append(f"{undefined[0]} is None because the program fails on it in some draws.")
    values = {name: own for name, own in values.items() if name not in undefined}
    u_a, wins = Counter(found.best).most_common(1)[0]
    if wins < len(draws):
        notes.append(
            f"The best split differs between draws. The one given is best in {wins} of "
            f"{len(draws)}, and each draw's non_exempt is that of its own best."
        )
    error, spread = found.errors["non_exempt"], values["non_exempt"].std()
    if anchor.method == "sampled" and error > spread > 0:
        notes.append(
            f"The simulation error of non_exempt, up to {error:.2g} bits, is not small beside its "
            f"posterior standard deviation of {spread:.2g}. Allow for both, or lower tol."
        )
    listed = tuple(
        SplitValue(*request.split(u), float(own.mean()), *Credible(tuple(own)).interval(0.95))
        for u, own in found.splits.items()
    )
    given = {field.name: getattr(anchor, field.name) for field in fields(anchor)}
    given |= dict.fromkeys(undefined) | draws.summary(values, found.errors, notes)
    given |= {
        "split": Split(*request.split(u_a)),
        "splits": listed or None,
        "converged": found.converged and draws.record.diagnostics.converged,
    }
    return PosteriorAudit(**given)

"""``ce.causation``: how often a cause was necessary for an outcome, or would be sufficient."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.audits.effects import compare_arms
from causalexempt.audits.means.arms import Arms, Condition
from causalexempt.audits.query import plain_query
from causalexempt.errors import CausalExemptError, as_list, check_known
from causalexempt.estimates.intervals import Bracket
from causalexempt.inference.posterior import Posterior
from causalexempt.results.calls import recorded
from causalexempt.results.interventions.causation import Causation
from causalexempt.scm.api import SCM
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.sites import Values, descendants, with_ancestors


@recorded
def causation(
    scm: SCM | Posterior,
    *,
    outcome: str,
    do: Mapping[str, Any],
    baseline: Mapping[str, Any],
    given: Mapping[str, Any] | None = None,
    favourable: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Causation:
    """The probabilities that ``do``, as against ``baseline``, is a necessary or a sufficient cause.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model. It needs no protected site and no output.
    outcome : str
        A column of ``sample``.
    do : dict
        The cause: a value for each of some sites.
    baseline : dict
        Its absence: other values of the same sites.
    given : dict, optional
        Who counts, by their factual sites: a value, a list of values, or a function that says so.
    favourable : label or list of labels, optional
        The values of ``outcome`` to be explained, whether or not they are welcome. By default it is
        1, True or the second of two labels.
    num_draws : int, optional
        Posterior draws to use; 400 by default.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the best result so far, with wider intervals. A first rough
        estimate is always finished.

    Returns
    -------
    Causation
        ``necessity``, ``sufficiency`` and ``necessity_and_sufficiency``, each with its
        ``interval``, and their ``bounds``. For a posterior, the intervals are credible intervals.

    Raises
    ------
    CausalExemptError
        If a site or a value is not the model's, the outcome is not a yes or a no, or nobody fits
        ``given``.

    Notes
    -----
    If ``given`` reads a site that the cause moves, or another site lies between two in ``do``, the
    shares behind the bounds rest on the couplings too. The bounds are then 0 and 1.

    References
    ----------
    Tian and Pearl (2000), "Probabilities of Causation: Bounds and Identification".

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> arms = {"do": {"gender": 1}, "baseline": {"gender": 0}}
    >>> ce.causation(scm, outcome="score", favourable=[2, 3], **arms).necessity_and_sufficiency
    0.5
    """
    query = plain_query(scm, num_draws, seed, n_jobs, time_limit)
    cause = Condition.of(query.model, do, "do")
    absence = Condition.of(query.model, baseline, "baseline")
    if not cause.among.keys() == absence.among.keys() == {*do, *baseline}:
        raise CausalExemptError(
            "do and baseline must give a value to each of the same sites, so that either can hold "
            "in fact. For a rule or a distribution, use ce.effect."
        )
    statistic = partial(_Causes, cause=cause, absence=absence, favourable=favourable)
    arms, means, fields = compare_arms(query, statistic, outcome, do, baseline, given)
    if not means.values[:2].any():
        raise CausalExemptError(
            f"Nobody has that outcome under do or baseline. Name values of {outcome!r} that occur, "
            "in favourable."
        )
    # People who are chosen by something that the cause moves have arms that rest on the coupling.
    graph = query.model.graph
    is_bounded = with_ancestors(graph, arms.factual_sites) & descendants(graph, do) <= do.keys()
    brackets = {}
    for name, place in [("necessity", 2), ("sufficiency", 5), ("necessity_and_sufficiency", 8)]:
        share, lower, upper = (replace(means[place + end], floor=0, ceiling=1) for end in range(3))
        if np.isfinite(share.value + share.standard_error):
            fields["estimates"][name] = share
            ends = (lower.interval()[0], upper.interval()[1]) if is_bounded else (0.0, 1.0)
            brackets[name] = Bracket(share.value, *ends)
    return Causation(brackets=brackets, **fields)


@dataclass(frozen=True)
class _Causes(Arms):
    """People fall in three strata: in fact they have the ``cause``, its ``absence`` or neither.

    In each, the share who have the outcome under ``do`` and lack it at the baseline lies within
    Fréchet's bounds. For a cause with two values, these add up to Tian and Pearl's.
    """

    cause: Condition
    absence: Condition
    favourable: Any

    @property
    def factual_sites(self) -> list[str]:
        return [*super().factual_sites, *self.cause.among]

    def terms(self, model: Model, factual: Values, start: Any, end: Any) -> list[Any]:
        if not np.isin([start, end], [0, 1]).all():
            raise CausalExemptError(
                f"outcome: {self.outcome!r} is not a yes or a no. Name the values that count in "
                "favourable, or cut a score with threshold=."
            )
        present = self.cause.met(model, factual)
        absent = self.absence.met(model, factual) & ~present
        strata = present, absent, ~present & ~absent
        events = 1, end, 1 - start, end > start
        return [event * stratum for event in events for stratum in strata]

    def means(self, totals: np.ndarray) -> np.ndarray:
        """Those of an effect, and then each probability with its two bounds."""
        means = super().means(totals)
        size, has, lacks, both = np.split(means[2:], 4)
        parts = np.stack([both, (has + lacks - size).clip(0), np.minimum(has, lacks)], axis=1)
        with np.errstate(invalid="ignore"):
            return np.vstack([means[:2], parts[0] / has[0], parts[1] / lacks[1], parts.sum(0)])

    def shortfall(self, means: np.ndarray, errors: np.ndarray) -> float:
        """A probability may be of a small stratum, so all the work that is allowed is done."""
        return np.inf

    def labels(self, model: Model) -> list[Any]:
        return super().labels(model) if self.favourable is None else [str(self.favourable)]

    def numbers(self, model: Model, column: pd.Series) -> pd.Series:
        if self.favourable is None:
            return super().numbers(model, column)
        wanted = as_list(self.favourable)
        if labels := super().labels(model):
            strays = [label for label in wanted if label not in labels]
            check_known(strays, list(map(str, labels)), kind="label", argument="favourable")
        return column.isin(wanted)

"""``ce.compare_policies``: the same people under each of some changes to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalexempt.audits.bits import bits_notes, measure_bits
from causalexempt.audits.exemptions import weighted_sum
from causalexempt.audits.means.arms import OutcomeColumn
from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.means.gaps import MEAN_DRAWS, GapStatistic
from causalexempt.audits.means.population import (
    LISTED_RUNS,
    Means,
    Population,
    Statistic,
    WeightedSample,
)
from causalexempt.audits.query import checked_query
from causalexempt.errors import CausalExemptError, as_names, quoted
from causalexempt.estimates.table import Estimates
from causalexempt.inference.posterior import Posterior
from causalexempt.results.calls import recorded
from causalexempt.results.interventions.policies import PolicyComparison
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.assumptions import confounder_notes, input_notes
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.values.sites import with_ancestors


@recorded
def compare_policies(
    scm: SCM | Posterior,
    policies: Mapping[str, Mapping[str, Any]],
    *,
    critical: Names,
    outcomes: Names = (),
    bits: bool = False,
    tol: float | None = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    reference: Any = None,
    favourable: Any = None,
) -> PolicyComparison:
    """Measure each group's gaps and outcomes under each policy, against the model as it is.

    Every policy meets the same people and the same draws of the parameters, so the interval of a
    change is paired.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    policies : dict
        By each policy's name, what ``SCM.do`` takes: a value, a rule or a distribution for each
        site that it changes.
    critical : str or list of str
        The sites that the business needs, as for ``ce.audit``.
    outcomes : str or list of str, default=()
        Columns of ``sample`` whose means to measure in each group. Of two labels, it is the share
        with the second. The figure draws several as a path, and sets the last against the bias.
    bits : bool, default=False
        Whether also to measure ``M*_NE``. It takes an audit for each policy, which is far slower
        than the gaps if there are many continuous latents.
    tol : float, optional
        The accuracy of those bits, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws to use: 100 by default, and for the bits as many as ``ce.audit`` takes.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the best result so far, with wider intervals. A first rough
        estimate is always finished.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want, as for ``ce.audit``.

    Returns
    -------
    PolicyComparison
        With the frames ``gaps``, ``outcomes`` and ``bits``. In each, the model as it is comes
        first, under the name ``"(as is)"``.

    Raises
    ------
    CausalExemptError
        If a policy sets the group or a cause of it, or is one that ``do`` refuses. Also if an
        outcome has no mean, or as ``ce.audit`` does.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> policies = {"coding alone": {"score": lambda coding: coding}}
    >>> ce.compare_policies(scm, policies, critical="coding").gaps["unexplained"].tolist()
    [1.0, 0.0]
    """
    query = checked_query(scm, critical, num_draws, seed, n_jobs, time_limit, tol)
    if not isinstance(policies, Mapping) or "(as is)" in policies:
        raise CausalExemptError(
            'policies takes a dict such as {"lend to all": {"approved": 1}}, with names other than '
            '"(as is)".'
        )
    model = query.model
    sites = as_names(outcomes, "outcomes")
    contrast = TwinContrast.of(query, reference, favourable)
    gaps = GapStatistic(contrast, query, tuple(map(OutcomeColumn, sites)))
    read = gaps.sites(model)
    notes = [*query.notes(read, *confounder_notes(model))]
    queries = {}
    arms = []
    for name, do in {"(as is)": {}, **policies}.items():
        try:
            changed = checked_query(scm.do(do), critical)
            if causes := with_ancestors(model.graph, model.protected) & set(do):
                raise CausalExemptError(f"setting {quoted(causes)} would change the groups.")
        except CausalExemptError as error:
            raise CausalExemptError(f"The policy {name!r}: {error}") from None
        queries[name] = replace(query, model=changed.model, record=changed.record)
        fixed = {key: value for key, value in changed.central.parameters.items() if key in do}
        central = changed.model.reading(read).with_parameters(query.central.parameters)
        # Listing has a limit on work. One on time would leave the models with different draws.
        arms.append((replace(queries[name], model=central, end=np.inf), fixed))
        notes += input_notes(model, do)

    means = _Paired(gaps, arms, gaps.runs).measured()
    if not np.isfinite(means.values).all():
        raise CausalExemptError(f"One of {quoted(sites)} is NaN or infinite for some people.")
    # The terms of a GapStatistic: 0 is the raw gap, 3 the unexplained, and 8 the first outcome.
    gap_rows = []
    outcome_rows = []
    for policy, name in enumerate(queries):
        for group, levels in enumerate(contrast.levels):
            at = group, policy
            if group != contrast.reference:
                row = {
                    "gap": means[0, 0, *at],
                    "unexplained": means[0, 3, *at],
                    "change": means[1, 3, *at],
                }
                gap_rows.append(((name, *levels), row))
            for term, site in enumerate(sites, 8):
                row = {"mean": means[0, term, *at], "change": means[1, term, *at]}
                outcome_rows.append(((name, site, *levels), row))

    audits: list = []
    bit_rows = []
    for name in queries if bits else ():
        audit = measure_bits(queries[name].for_share(1 / (len(queries) - len(audits))))
        # The model as it is has no change, whatever the error of its audit.
        weight = bool(audits)
        audits.append(audit)
        change = weighted_sum([weight, -weight], [audit, audits[0]], -np.inf)
        bit_rows.append(((name,), {"non_exempt": audit.estimates["non_exempt"], "change": change}))
        notes += bits_notes(queries[name], audit)
    return PolicyComparison(
        contrast=contrast.as_measured(means.values[0, -2]),
        gap_table=Estimates(("policy", *model.protected), gap_rows),
        outcome_table=Estimates(("policy", "site", *model.protected), outcome_rows),
        bit_table=Estimates(("policy",), bit_rows),
        method=means.method,
        seed=seed,
        notes=tuple(dict.fromkeys([*notes, *means.draws.notes])),
    )


@dataclass
class _Paired(Statistic):
    """The ``gaps`` of several models, on the same noise and the same draws.

    Each of the ``arms`` is a model's query, and the parameters that it sets in every draw. The
    means are ``(2, term, group, model, draw)``: each one, and its change from the first model's.
    ``runs`` are those of one model, so that more policies do not mean fewer people.
    """

    gaps: GapStatistic
    arms: list
    runs: int

    def measured(self) -> Means:
        try:
            listed = [
                Population.of(query, MEAN_DRAWS).listed(self.gaps, LISTED_RUNS)
                for query, _ in self.arms
            ]
        except NotEnumerableError:
            # A site keeps its rows of the noise under any policy, and a new latent's come last.
            widest, _ = max(self.arms, key=lambda arm: arm[0].model.structure.noise_size)
            query = replace(self.gaps.query, model=widest.model)
            return Population.of(query, MEAN_DRAWS).simulated(self)
        values = _with_changes(np.stack([means.values for means in listed], 2))
        return replace(listed[0], values=values, errors=0 * values[..., 0])

    def totals(self, sample: WeightedSample) -> np.ndarray:
        totals = (
            self.gaps.totals(replace(sample, model=query.model, theta=sample.theta | fixed))
            for query, fixed in self.arms
        )
        return np.stack(np.broadcast_arrays(*totals), 2)

    def means(self, totals: np.ndarray) -> np.ndarray:
        return _with_changes(self.gaps.means(totals))


def _with_changes(means: np.ndarray) -> np.ndarray:
    return np.stack([means, means - means[:, :, :1]])

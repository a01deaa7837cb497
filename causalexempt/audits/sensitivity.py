"""``ce.sensitivity``: an audit as the assumptions that no data can check are loosened."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from causalexempt.audits.bits import measure_bits
from causalexempt.audits.draws import SAMPLED_DRAWS
from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.means.gaps import measure_gaps
from causalexempt.audits.query import CausalQuery, checked_query
from causalexempt.contrasts.assumptions import checked_assumptions, nearest_root
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.gaps import Loosened
from causalexempt.inference.draws.record import FEWEST_DRAWS, FitRecord
from causalexempt.inference.fit import fit_model
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.samplers.blocks import AT_PEAK
from causalexempt.results.calls import recorded
from causalexempt.results.sensitivity import Sensitivity
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.model import Model
from causalexempt.scm.roles.variants import for_refitting, less_stable, with_hidden_cause
from causalexempt.work import progress

# Each point gets this share of an audit's work and draws.
_EFFORT = 1 / 4


@recorded
def sensitivity(
    scm: SCM | Posterior,
    *,
    critical: Names,
    stability: Iterable[float] = (),
    hidden: Sequence[str] | None = None,
    correlations: Iterable[float] = (),
    reference: Any = None,
    favourable: Any = None,
    tol: float | None = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Sensitivity:
    """Repeat an audit as twins keep less of their rank, or a hidden cause ties two columns.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    critical : str or list of str
        The sites that the business needs.
    stability : list of float, default=()
        Each is the correlation, from 0 to 1, between the noise of a person and of their twin. An
        audit assumes 1. Lower values test a finding that there is no bias. Up to 50 may be given.
    hidden : pair of str, optional
        Two columns whose noises a hidden cause correlates. This tests a finding of bias, and needs
        a posterior, which is refitted at each correlation (Kilbertus et al., 2019).
    correlations : list of float, default=()
        Up to 50 correlations between the noises of the ``hidden`` pair, each above -1 and below 1.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``. Without it, a gap
        is in the mean, or in the share with the later of two values.
    tol : float, optional
        The accuracy of the bits at each point, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws for the gap at each point; 50 by default. The bits get a third as many.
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
    Sensitivity
        ``to_frame()`` has a row for each point, and ``tipping_point`` is where the gap is 0.

    Raises
    ------
    CausalExemptError
        If a value is out of range, or the pair is not two columns with noise of their own.

    Notes
    -----
    Each column in ``hidden`` must be numeric, binary or ordered, and may not be protected or cause
    the group. Each point gets a quarter of an audit's work, on the same random numbers. An
    interpreted program is refused, since its mechanisms cannot be changed one at a time.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.sensitivity(scm, critical="coding", stability=[1]).to_frame()["flip_rate"].tolist()
    [1.0]
    """
    query = checked_query(scm, critical, num_draws, seed, n_jobs, time_limit, tol)
    count = query.num_draws or int(_EFFORT * SAMPLED_DRAWS)
    query = replace(query, effort=_EFFORT, num_draws=count)
    model = query.model
    stabilities, correlations = checked_assumptions(stability, hidden, correlations)
    pair = () if hidden is None else _checked_pair(model, query.record, hidden)
    contrast = TwinContrast.of(query, reference, favourable)
    kept = {*model.features, *query.critical, *model.inputs}
    if query.record:
        kept |= query.record.observations.values.keys()

    def loosened(stability: float) -> CausalQuery:
        if stability == 1:
            return query
        return replace(query, model=less_stable(model, contrast.groups, stability, kept))

    assumed = measure_gaps(replace(query, record=None), contrast)
    place = int(np.argmax(np.nan_to_num([abs(gap.people) for gap in assumed.gaps])))
    tied = cache(partial(_refitted, query, pair))
    cases = [("stability", loosened, value) for value in stabilities]
    cases += [("correlation", tied, value) for value in correlations]
    points = []
    with progress("Loosening the assumptions", len(cases)) as advance:
        for done, (assumption, vary, value) in enumerate(cases):
            variant = vary(value)
            part = variant.for_share(1 / (len(cases) - done + 1))
            bits = measure_bits(replace(part, num_draws=max(count // 3, FEWEST_DRAWS)))
            gap = measure_gaps(variant, contrast, bits.method == "exact").gaps[place].unexplained
            measures = bits.estimates["non_exempt"], bits.estimates["flip_rate"], gap
            points.append(Loosened(assumption, value, *measures))
            advance(1)

    @cache
    def gap_at(correlation: float) -> float:
        at_mean = replace(tied(correlation), record=None)
        return measure_gaps(at_mean, contrast).gaps[place].unexplained.value

    tipping_point = None
    notes = []
    if correlations:
        tipping_point = nearest_root(gap_at, correlations)
        notes.append(
            f"{quoted(pair)} were refitted at each correlation, by the Laplace approximation."
        )
    return Sensitivity(
        contrast=assumed.contrast,
        tipping_point=tipping_point,
        hidden=pair,
        seed=query.seed,
        notes=query.notes(model.output_sources, *notes),
        levels=assumed.gaps[place].levels,
        in_deciles=bits.in_deciles,
        points=tuple(points),
    )


def _refitted(query: CausalQuery, pair: tuple[str, ...], correlation: float) -> CausalQuery:
    """With the pair's noises correlated. Parameters that the pair does not use are as they were."""
    model = query.model
    record = query.record
    assert record is not None
    free = set(record.parameters)
    if record.recipe:
        free &= {name for site in pair for name in model.structure.mechanisms[site].parameters}
    fixed = {name: value for name, value in model.structure.fixed.items() if name not in free}
    loose = replace(model, structure=replace(model.structure, fixed=fixed))
    tied = for_refitting(loose, pair, correlation)
    refit = fit_model(tied, record.observations, AT_PEAK, record.seed, np.inf)
    rows = np.arange(np.prod(record.shape)) % np.prod(refit.shape)
    drawn = {
        name: values.reshape(-1, *values.shape[2:])[rows].reshape(record.parameters[name].shape)
        for name, values in refit.parameters.items()
    }
    record = replace(record, parameters={**record.parameters, **drawn})
    model = with_hidden_cause(model.with_parameters(record.centre), pair, correlation)
    return replace(query, model=model, record=record)


def _checked_pair(model: Model, record: FitRecord | None, hidden: Any) -> tuple[str, ...]:
    """The two sites, in the model's order."""
    if len(pair := model.site_names(hidden, "hidden")) != 2:
        raise CausalExemptError(f"hidden takes two different sites, not {hidden!r}.")
    if record:
        record.require_as_fitted("hidden")
        record.require_rows("hidden")
    if record is None or not len(record.observations):
        raise CausalExemptError(
            "hidden needs a posterior with its table, since the model is refitted at each "
            "correlation. Use ce.fit or ce.fit_graph."
        )
    for site in map(model.sites.__getitem__, pair):
        is_unordered = site.size > 1 or site.rows.stop - site.rows.start > 1 or not site.invertible
        fault = ""
        if set(site.latents) & set(model.protected_latents):
            fault = "is protected or causes the group. Make the cause a confounder instead"
        elif not site.latents:
            fault = "has no noise of its own to share"
        elif is_unordered:
            fault = (
                "has no order, so no rank to correlate. Choose a number, or make the column an "
                "ordered category"
            )
        elif site.name not in record.observations.values:
            fault = "has no column in the fitted table"
        if fault:
            raise CausalExemptError(f"hidden: {site.name!r} {fault}.")
    return tuple(name for name in model.sites if name in pair)

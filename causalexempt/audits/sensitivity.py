"""``ce.sensitivity``: an audit as the assumptions that no data can check are loosened."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.api import SAMPLED_DRAWS, bits_of, checked_count, unpacked
from causalexempt.audits.assumptions import checked_assumptions, nearest_root
from causalexempt.audits.contrast import TwinContrast
from causalexempt.audits.draws import FEWEST_DRAWS, Draws
from causalexempt.audits.gaps import gap_fields
from causalexempt.audits.request import Request, checked_request
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.blocks import AT_PEAK
from causalexempt.inference.fit import fit_model
from causalexempt.inference.record import Record
from causalexempt.progress import progress
from causalexempt.results.audit import Audit
from causalexempt.results.sensitivity import Point, Sensitivity, SensitivityDetails
from causalexempt.results.uncertainty import Quantity, Uncertainty
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.assumptions import assumption_notes
from causalexempt.scm.model import Model
from causalexempt.scm.variants import for_refitting, less_stable, with_hidden_cause

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

# Each point gets this share of an audit's work and draws.
_EFFORT = 1 / 4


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
        The decisions whose share is measured. By default, the one of two that reads like a yes, or
        else the later. A numeric output is measured by its mean.
    tol : float, optional
        The accuracy of the bits at each point, as for ``ce.audit``.
    num_draws : int, optional
        Posterior draws for the gap at each point; 50 by default. The bits get a third as many.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.

    Returns
    -------
    Sensitivity
        ``to_frame()`` has a row for each point, and ``tipping_point`` is where the gap is 0.

    Raises
    ------
    CausalExemptError
        If a value is out of range, or the pair is not two columns with noise of their own.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.sensitivity(scm, critical="coding", stability=[1]).to_frame()["flip_rate"].tolist()
    [1.0]
    """
    record, model = unpacked(scm)
    request = replace(
        checked_request(model, critical, tol=tol, seed=seed, n_jobs=n_jobs), effort=_EFFORT
    )
    stabilities, ties = checked_assumptions(stability, hidden, correlations)
    pair = () if hidden is None else _checked_pair(request.model, record, hidden)
    count = checked_count(num_draws, record) or int(_EFFORT * SAMPLED_DRAWS)
    contrast = TwinContrast.of(request, Draws.of(record, 1), reference, favourable)
    sweep = _Sweep(request, record, contrast, count, pair)
    rows = sweep.gaps(request.model, None)
    place = int(np.argmax(np.nan_to_num([abs(row.people) for row in rows])))
    tied = cache(sweep.tied)

    def gap(correlation: float) -> float:
        return float(sweep.gaps(tied(correlation)[0], None)[place].unexplained.value)

    points, notes = [], [*Draws.of(record, 1).problems, *contrast.notes]
    cases = [("stability", sweep.loosened, own) for own in stabilities]
    cases += [("correlation", tied, own) for own in ties]
    with progress("Loosening the assumptions", len(cases)) as advance:
        for assumption, variant, value in cases:
            found, unexplained = sweep.audit(*variant(value), place)
            bits, flips = (
                _Measured(getattr(found, n), found._uncertainty[n])
                for n in ("non_exempt", "flip_rate")
            )
            points.append(Point(assumption, value, bits, flips, unexplained))
            notes += getattr(found, "fit_problems", ())
            advance(1)
    if ties:
        notes.append(
            f"{quoted(pair)} were refitted at each correlation, by the Laplace approximation."
        )
    levels = rows[place].levels
    return Sensitivity(
        tipping_point=nearest_root(cache(gap), ties) if ties else None,
        hidden=pair,
        group=levels if len(levels) > 1 else levels[0],
        protected=model.protected,
        output=model.output_name,
        critical=request.named_critical,
        reference=contrast.reference_label,
        seed=request.seed,
        notes=tuple(dict.fromkeys([*notes, *assumption_notes(model, model.output_sources)])),
        details=SensitivityDetails(
            levels=levels,
            in_deciles=found.details.in_deciles,
            scale=contrast.scale,
            points=tuple(points),
        ),
        _uncertainty={},
    )


@dataclass(frozen=True)
class _Measured:
    value: float
    uncertainty: Uncertainty

    def interval(self, level: float) -> tuple[float, float]:
        return self.uncertainty.interval(level)


@dataclass(frozen=True)
class _Sweep:
    """One audit, on variants of its model. All of them get the same random numbers."""

    request: Request
    record: Record | None
    contrast: TwinContrast
    draws: int
    pair: tuple[str, ...]

    def loosened(self, stability: float) -> tuple[Model, Record | None]:
        model = self.request.model
        seen = self.record.observations.values if self.record else ()
        kept = {*model.features, *self.request.critical, *seen, *model.inputs}
        return model if stability == 1 else less_stable(
            model, self.contrast.groups, stability, kept
        ), self.record

    def tied(self, correlation: float) -> tuple[Model, Record]:
        """Given the table, the parameters that the pair does not share in are as they were."""
        model, record = self.request.model, self.record
        assert record is not None
        own = {name for site in self.pair for name in model.structure.mechanisms[site].parameters}
        free = own & record.parameters.keys() if record.recipe else record.parameters.keys()
        fixed = {name: value for name, value in model.structure.fixed.items() if name not in free}
        loose = replace(model, structure=replace(model.structure, fixed=fixed))
        refit = fit_model(
            for_refitting(loose, self.pair, correlation),
            record.observations,
            AT_PEAK,
            record.seed,
            np.inf,
        )
        rows = np.arange(np.prod(record.shape)) % np.prod(refit.shape)
        drawn = {
            name: values.reshape(-1, *values.shape[2:])[rows].reshape(record.parameters[name].shape)
            for name, values in refit.parameters.items()
        }
        record = replace(record, parameters={**record.parameters, **drawn})
        return with_hidden_cause(
            model.with_parameters(record.centre), self.pair, correlation
        ), record

    def gaps(self, model: Model, record: Record | None, exact: bool = False) -> Any:
        request = replace(self.request, model=model)
        return gap_fields(request, self.contrast, Draws.of(record, self.draws), exact)["gaps"]

    def audit(self, model: Model, record: Record | None, place: int) -> tuple[Audit, Quantity]:
        request = replace(self.request, model=model)
        (found,) = bits_of(request, record, [()], "auto", max(self.draws // 3, FEWEST_DRAWS))
        return found, self.gaps(model, record, found.method == "exact")[place].unexplained


def _checked_pair(model: Model, record: Record | None, hidden: Any) -> tuple[str, ...]:
    """The two sites, in the model's order."""
    if len(pair := model.site_names(hidden, "hidden")) != 2:
        raise CausalExemptError(f"hidden takes two different sites, not {hidden!r}.")
    if record is None or not len(record.observations):
        raise CausalExemptError(
            "hidden needs a posterior with its table, since the model is refitted at each "
            "correlation. Use ce.fit or ce.fit_graph."
        )
    for site in map(model.sites.__getitem__, pair):
        is_unordered = site.size > 1 or site.rows.stop - site.rows.start > 1 or not site.invertible
        faults = {
            "is protected or causes the group. Make the cause a confounder instead": set(
                site.latents
            )
            & set(model.protected_latents),
            "has no noise of its own to share": not site.latents,
            "has no order, so no rank to correlate. Choose a number, or make the column an ordered "
            "category": is_unordered,
            "has no column in the fitted table": site.name not in record.observations.values,
        }
        if fault := next((text for text, found in faults.items() if found), None):
            raise CausalExemptError(f"hidden: {site.name!r} {fault}.")
    return tuple(name for name in model.sites if name in pair)

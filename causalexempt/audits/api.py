"""``ce.audit``: the bits and the gaps of a causal model, put together once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from causalexempt.audits.bits import bits_notes, measure_bits, model_bounds, shows_non_exempt
from causalexempt.audits.means.contrast import TwinContrast, unmeasured
from causalexempt.audits.means.gaps import MeasuredGaps, measure_gaps
from causalexempt.audits.query import CausalQuery, checked_query
from causalexempt.contrasts.outcomes import NoMeanError
from causalexempt.errors import CausalExemptError, quoted
from causalexempt.estimates.bits import Bits
from causalexempt.estimates.verdict import Evidence
from causalexempt.inference.checks.run import check_fit
from causalexempt.inference.draws.record import FitRecord, summarise
from causalexempt.inference.posterior import Posterior
from causalexempt.inference.withholding import overlap
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.calls import recorded
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.roles.assumptions import confounder_names
from causalexempt.scm.roles.model import Model
from causalexempt.scm.values.isolation import InvalidWorldError

_NO_TWINS = (
    "There are no gaps, because the program fails when the critical sites keep their values in the "
    "reference group."
)


@recorded
def audit(
    scm: SCM | Posterior,
    *,
    critical: Names,
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: Names = (),
    people: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
    reference: Any = None,
    favourable: Any = None,
) -> Audit:
    """Measure each group's gap, and split the bias into exempt and non-exempt, visible and masked.

    The non-exempt bias is ``M*_NE = min Uni((Z, U_a) : (Y, U_b) | X_c)``, over the splits of the
    latents U into U_a and U_b, where Z is the group, Y the decision and X_c the critical features.

    Given a ``Posterior``, it audits each draw of the parameters. The numbers are then posterior
    means, and their intervals are credible intervals.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    critical : str or list of str
        The sites that the business needs, X_c. Bias that they explain is exempt.
    method : {"auto", "exact", "sampled"}, default="auto"
        ``"exact"`` lists every world and proves its bounds. ``"sampled"`` takes any model and
        gives confidence intervals. ``"auto"`` is exact where it can be.
    tol : float, optional
        In bits: the width of the bounds of an exact audit (1e-6 by default), or half the width of
        the 95% intervals of a sampled one (0.003). Giving it also allows eight times the work.
    splits : {"best", "all", "functions"}, default="best"
        ``"all"`` also lists the value of every split of the latents. ``"functions"`` takes the
        minimum over pairs of independent functions of the latents, which is the paper's equation 12
        and is never higher. ``split`` then has the functions.
    ignore_latents : str or list of str, default=()
        Latents that are honest coin flips. They are averaged out, and not counted as masks.
    people : DataFrame, optional
        A table of people. The audit is then over the latents inferred for its rows, and is always
        sampled.
    num_draws : int, optional
        For a posterior, how many of its draws to audit: 400 if exact, and 200 if sampled, where the
        gaps take 100.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to return the best result so far, with ``converged`` false if it was
        cut short. A first rough estimate is always finished.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``. Without it, a gap
        is in the mean, or in the share with the later of two values.

    Returns
    -------
    Audit
        ``verdict`` and ``gaps``, and each part of the bias in bits, with ``interval(name)``. For a
        posterior it is a ``PosteriorAudit``.

    Raises
    ------
    CausalExemptError
        If a name is not the model's, a parameter has no value, ``method="exact"`` is asked of a
        model whose worlds cannot be listed, or ``splits="functions"`` has too many to try.

    Notes
    -----
    An exact audit lists at most ``2**28`` worlds over the number of groups, or ``2**20`` over it
    for a program that runs one person at a time. Its tables over the searched latents may have
    ``2**26`` cells. ``splits="all"`` takes up to 12 latents, or 6 if sampled.
    ``splits="functions"`` takes up to 32 continuous latents behind the critical sites, and does not
    go with ``people`` or an interpreted program.

    With ``people``, each person's latents are paired with every group, since the measure takes them
    to be independent of it. Gaps are tested with Bonferroni's adjustment.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Definitions 4 to 7 and Theorem 2.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> ce.audit(scm, critical="coding").non_exempt
    1.0
    """
    query = checked_query(
        scm,
        critical,
        num_draws,
        seed,
        n_jobs,
        time_limit,
        tol,
        method,
        splits,
        ignore_latents,
        people,
    )
    record = query.record
    notes = []
    try:
        contrast = TwinContrast.of(query, reference, favourable)
    except NoMeanError as error:
        contrast = None
        notes.append(str(error))
    check = None
    if record and record.people:
        notes += _check_overlap(query.model, record)
        if record.totals is None or record.totals.check:
            check = check_fit(record, query.model, query.seed)

    bits = measure_bits(query.for_share(3 / 4))
    measured = MeasuredGaps(unmeasured(query))
    try:
        if contrast:
            measured = measure_gaps(query, contrast, bits.method == "exact")
    except InvalidWorldError:
        notes.append(_NO_TWINS)
    if record is None:
        return _result(query, bits, measured, notes)
    ranges = model_bounds(query, bits, record.people)
    return _result(query, bits, measured, notes, fit=summarise(record), check=check, ranges=ranges)


def audit_bits(scm: SCM | Posterior, critical: Names, **options: Any) -> Audit:
    """An audit with no gaps, and no check of a fit. The ``options`` are those of ``audit``."""
    query = checked_query(scm, critical, **options)
    return _result(query, measure_bits(query), MeasuredGaps(unmeasured(query)), [])


def _result(
    query: CausalQuery,
    bits: Bits,
    measured: MeasuredGaps,
    notes: Sequence[str],
    **of_fit: Any,
) -> Audit:
    model = query.model
    non_exempt = shows_non_exempt(query, bits)
    # In a fit, noise alone raises some people and lowers others.
    is_real = non_exempt or query.record is None
    gaps = tuple(
        replace(gap, masked=is_real and gap.goes_both_ways and not gap.found)
        for gap in measured.gaps
    )
    evidence = Evidence(
        contrast=measured.contrast, gaps=gaps, non_exempt=non_exempt, exact=bits.method == "exact"
    )
    read = model.features if model.predictor else ()
    kind = partial(PosteriorAudit, spread=bits.spread, **of_fit) if bits.spread else Audit
    return kind(
        contrast=measured.contrast,
        evidence=evidence,
        bits=bits,
        estimates=bits.estimates,
        latents=query.latents,
        ignored_latents=query.ignored,
        coupling=model.couplings,
        threshold=model.cuts,
        positive=model.predictor and model.predictor.adapter.positive,
        people=None if query.people is None else int(query.people.counts.sum()),
        graph=(*model.graph.edges, *((name, model.output_name) for name in read)),
        seed=query.seed,
        notes=tuple(dict.fromkeys([*bits_notes(query, bits), *notes, *measured.notes])),
    )


def _check_overlap(model: Model, record: FitRecord) -> list[str]:
    """A note if the confounders fix some people's group. It refuses if they fix everyone's.

    A fit gives every group some chance, so only the table shows this.
    """
    table = record.observations
    names = [
        name for name in model.with_indicators(confounder_names(model)) if name in table.values
    ]
    if model.inputs or not names or not table.values.keys() >= set(model.protected):
        return []
    share, always = overlap(record, names, model.protected)
    if always and share > 1 / 2:
        raise CausalExemptError(
            f"In the table, {quoted(names)} fix {quoted(model.protected)}, and the audited sites "
            "read them too, so nobody has a twin in another group. Add them to protected=, or do "
            "not make them causes of the group."
        )
    if share < 0.01:
        return []
    note = (
        f"For {share:.0%} of the table, everyone with the same {quoted(names)} is of one group. "
        "Their twins are an extrapolation."
    )
    return [note]

"""``ce.compare_measures``: the paper's other candidates, computed beside M*_NE."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from causalexempt.audits.bits import bits_notes, measure_bits
from causalexempt.audits.exact.audit import DEFAULT_TOL
from causalexempt.audits.exact.enumeration import Enumeration, enumerate_worlds
from causalexempt.audits.query import CausalQuery, checked_query, unpacked
from causalexempt.audits.sampling.audit import in_deciles
from causalexempt.audits.sampling.conditioning import CodedTable, Measure, sampled_cells
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Bracket, Ends, Product, Quantity, WeightedSum
from causalexempt.information.non_exempt import influences
from causalexempt.information.responses import distinct_rows
from causalexempt.information.shannon import coded_equivocation, coded_information, crosstab, joint
from causalexempt.information.solver.solve import certify
from causalexempt.information.splits import every_split
from causalexempt.results.audit import Comparison
from causalexempt.results.calls import recorded
from causalexempt.scm.api import SCM
from causalexempt.scm.structure.dependence import moved_by
from causalexempt.scm.structure.grid import NotEnumerableError
from causalexempt.scm.values.rounding import row_codes
from causalexempt.scm.values.sites import noise_rows
from causalexempt.work import OutOfTime, shared_out, until

# Given some sites, it measures the table of the group, the decision and those sites.
Conditioned = Callable[[tuple[str, ...]], Callable[[Measure], Quantity]]

# Limits on work: the general features whose subsets are searched, and worlds times splits.
_MAX_GENERAL = {"exact": 12, "sampled": 5}
_MAX_BOUND_CELLS = 2**22
_SOME_SPLITS = "upper_bound tries only some splits of the latents, and another may give less."


@recorded
def compare_measures(
    scm: SCM,
    *,
    critical: str | Iterable[str],
    also_given: str | Iterable[str] = (),
    method: str = "auto",
    tol: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Comparison:
    """Compute ``M*_NE`` and the measures that the paper compares it with.

    Parameters
    ----------
    scm : SCM
        The causal model. For a posterior, pass ``posterior.scm``.
    critical : str or list of str
        The sites that the business needs, X_c.
    also_given : str or list of str, default=()
        The sites X' of ``I(Z; Y | X_c, X')`` and of the combined measures.
    method : {"auto", "exact", "sampled"}, default="auto"
        As for ``ce.audit``.
    tol : float, optional
        As for ``ce.audit``. It governs ``non_exempt`` and ``unique``.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core.
    time_limit : float, optional
        Seconds after which to stop the search among splits, whose bounds still hold, and that
        for ``justifiable``, which is then None.

    Returns
    -------
    Comparison
        A field for each measure, with ``interval(name)``.

    Raises
    ------
    CausalExemptError
        If ``scm`` is a posterior, or a name is not the model's. Also if its worlds are not listed,
        and it has confounders or inputs, or ``method`` is ``"exact"``.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Candidate Measures 1 to 5,
    Property 3 and Section VI.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> found = ce.compare_measures(scm, critical="coding")
    >>> round(found.non_exempt, 6), round(found.conditional, 6)
    (1.0, 0.5)
    """
    record, model = unpacked(scm)
    if record is not None:
        raise CausalExemptError(
            "compare_measures takes one value of each parameter, not a posterior. Pass "
            "posterior.scm, which has their means, or use ce.audit for credible intervals."
        )
    given = model.site_names(also_given, "also_given")
    query = checked_query(scm, critical, None, seed, n_jobs, time_limit, tol, method)
    query = replace(query, model=model.reading([*given, *query.critical]))
    critical = query.critical
    general = [name for name in query.model.features if name not in critical]
    bits = measure_bits(query.for_share(1 / 2))
    listing = None
    if bits.method == "exact":
        listed = general if len(general) <= _MAX_GENERAL["exact"] else []
        # A feature that the decision does not read may be continuous.
        try:
            (listing,) = enumerate_worlds(query, [given, listed, critical], [query.central])
        except NotEnumerableError:
            if method == "exact":
                raise
    if listing:
        method = "exact"
        conditioned = _listed_cells(listing)
        bound, notes = _listed_bound(listing)
    elif query.model.confounding or model.inputs:
        raise CausalExemptError(
            "For a model with confounders or inputs, these measures are only exact, so its worlds "
            "must be few enough to list. ce.audit samples M*_NE and the unique information."
        )
    else:
        method = "sampled"
        sampled = in_deciles(query) if bits.in_deciles else query
        conditioned = cache(partial(sampled_cells, sampled))
        bound, notes = _sampled_bound(sampled, conditioned, bits["non_exempt"])
        # The cache cannot be sent to workers, so the sets of features are taken in turn.
        n_jobs = 1

    def conditional(sites: Sequence[str]) -> Quantity:
        """I(Z; Y | X_c, sites)."""
        return conditioned(tuple(dict.fromkeys([*critical, *sites])))(_conditional)

    parity = conditional(())
    unique = bits.estimates["visible_non_exempt"]
    estimates = {
        "non_exempt": bits.estimates["non_exempt"],
        "upper_bound": bound,
        "conditional": parity,
        "unique": unique,
        "path_specific": bits.estimates.get("path_specific"),
        "product": Product(parity, bits.estimates["total"]),
        "intersection": conditioned(critical)(_intersection),
    }
    if given:
        other = conditioned(given)(_conditional)
        synergy = conditioned(given)(_synergy)
        estimates |= {
            "conditional_extended": conditional(given),
            "unique_plus_given": WeightedSum(((1, unique), (1, other))),
            "conditional_plus_given": WeightedSum(((1, parity), (1, other))),
            "unique_plus_synergy": WeightedSum(((1, unique), (1, synergy))),
        }
    worst = None
    most = _MAX_GENERAL[method]
    with suppress(OutOfTime), until(query.end):
        if len(general) <= most:
            subsets = [subset for subset, _ in every_split(general)]
            task = "Conditioning on each set of features"
            values = list(shared_out(task, conditional, subsets, n_jobs))
            place = int(np.argmax(np.round([value.value for value in values], 12)))
            estimates["justifiable"] = values[place]
            worst = (*critical, *subsets[place])
    if worst is None:
        notes.append(
            f"Justifiable fairness is searched up to {most} general features, and within the time "
            "limit."
        )
    return Comparison(
        estimates={name: measure for name, measure in estimates.items() if measure},
        justifiable_given=worst,
        critical=critical,
        also_given=given,
        method=method,
        notes=(*bits_notes(query, bits), *notes),
    )


def _listed_cells(listing: Enumeration) -> Conditioned:
    worlds = listing.worlds
    responses = worlds.table(listing.decision, [0], worlds.latents)
    variables = [listing.codes([0]), listing.decision, *listing.extra.values()]
    rows = np.column_stack([variable.ravel() for variable in variables])
    rows, mass = distinct_rows(rows, worlds.weights([0, *worlds.latents]))

    def measured(sites: tuple[str, ...], measure: Measure) -> Bracket:
        known = [2 + [*listing.extra].index(name) for name in sites]
        z, y = rows[:, :2].T.astype(int)
        return Bracket.between(
            *measure(CodedTable(z, y, row_codes(rows[:, known])[0], mass, responses))
        )

    return lambda sites: partial(measured, sites)


def _listed_bound(listing: Enumeration) -> tuple[Quantity, list[str]]:
    """Property 3's bound on M*_NE: the least I((Z, U_a); (Y, U_b) | X_c) over the splits.

    A latent that does not change X_c is never better in U_a.
    """
    worlds = listing.worlds
    reaching = sorted(influences(listing.critical) - {0})
    splits = dict(islice(every_split(reaching), _MAX_BOUND_CELLS // listing.decision.size + 1))
    mass = worlds.weights([0, *worlds.latents])
    values = []
    for u_a in {*splits, tuple(reaching)}:
        u_b = [axis for axis in worlds.latents if axis not in u_a]
        source = joint(listing.codes(u_b).ravel(), listing.decision.ravel())
        values.append(
            _information(listing.codes([0, *u_a]).ravel(), source, listing.critical.ravel(), mass)
        )
    return Bracket.between(*min(values)), [_SOME_SPLITS] * (len(values) < 2 ** len(reaching))


def _sampled_bound(
    query: CausalQuery, conditioned: Conditioned, non_exempt: float
) -> tuple[Quantity, list[str]]:
    """The same, with none of the latents that change X_c in U_a, and with all of them.

    An estimate that is below M*_NE's is moved up to it, and keeps its interval's lower end.
    """
    model = query.model
    apart = [
        latent
        for latent, moved in moved_by(model.structure, model.latents, query.critical)
        if not moved
    ]

    def with_none(cells: CodedTable) -> Ends:
        value = coded_equivocation(cells.z, cells.x, cells.mass) - cells.unrevealed
        return value, value

    def with_all(cells: CodedTable) -> Ends:
        value = coded_equivocation(cells.y, cells.x, cells.mass)
        return value, value

    bounds = (
        conditioned(query.critical)(with_none),
        sampled_cells(query, query.critical, noise_rows(apart))(with_all),
    )
    least: Any = min(bounds, key=lambda bound: bound.interval()[1])
    rise = max(non_exempt - least.value, 0)
    least = replace(least, value=least.value + rise, below=least.below + rise)
    return least, [_SOME_SPLITS] * (len(model.latents) - len(apart) > 1)


def _information(*codes_and_mass: np.ndarray) -> Ends:
    value = float(coded_information(*codes_and_mass))
    return Bracket.of_sum(value if value > 1e-12 else 0.0).interval()


def _conditional(cells: CodedTable) -> Ends:
    """I(Z; Y | X)."""
    return _information(cells.z, cells.y, cells.x, cells.mass)


def _synergy(cells: CodedTable) -> Ends:
    """Syn(Z : (Y, X)) = I(Z; Y | X) - Uni(Z : Y | X)."""
    rates = crosstab(cells.z, cells.y, cells.mass)
    return _less(_conditional(cells), _unique(rates, cells, cells.x))


def _intersection(cells: CodedTable) -> Ends:
    """Candidate 5: Uni(Z : (Y, U) | X) - Uni(Z : (Y, U) | (X, Y))."""
    return _less(
        *(_unique(cells.responses, cells, side) for side in (cells.x, joint(cells.x, cells.y)))
    )


def _unique(source: np.ndarray, cells: CodedTable, side: np.ndarray) -> Ends:
    return certify(source, crosstab(cells.z, side, cells.mass), DEFAULT_TOL / 2)


def _less(first: Ends, second: Ends) -> Ends:
    return max(first[0] - second[1], 0.0), max(first[1] - second[0], 0.0)

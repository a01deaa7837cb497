"""``ce.compare_measures``: the paper's other candidates, computed exactly beside M*_NE."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from causalexempt.audits.bits import bits_notes
from causalexempt.audits.exact.audit import DEFAULT_TOL, solve_worlds
from causalexempt.audits.exact.enumeration import Enumeration, enumerate_worlds
from causalexempt.audits.query import checked_query, unpacked
from causalexempt.errors import CausalExemptError
from causalexempt.estimates.intervals import Bracket
from causalexempt.information.responses import distinct_rows
from causalexempt.information.shannon import coded_information
from causalexempt.information.solver.solve import certify
from causalexempt.information.splits import every_split
from causalexempt.results.audit import Comparison
from causalexempt.scm.api import SCM
from causalexempt.scm.values.rounding import row_codes
from causalexempt.work import OutOfTime, shared_out, until

_MAX_GENERAL_FEATURES = 12


def compare_measures(
    scm: SCM,
    *,
    critical: str | Iterable[str],
    also_given: str | Iterable[str] = (),
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Comparison:
    """Compute ``M*_NE`` and the measures that the paper compares it with, exactly.

    Parameters
    ----------
    scm : SCM
        A model whose worlds can be listed. For a posterior, pass ``posterior.scm``.
    critical : str or list of str
        The sites that the business needs, X_c.
    also_given : str or list of str, default=()
        The sites X' of ``I(Z; Y | X_c, X')``.
    n_jobs : int, optional
        Worker processes that share the sets of features, or -1 for every core.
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
        If ``scm`` is a posterior, its worlds cannot be listed, or a name is not the model's.

    References
    ----------
    Dutta et al. (2021), "Fairness Under Feature Exemptions", Candidate Measures 1 to 5.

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
    query = checked_query(scm, critical, n_jobs=n_jobs, time_limit=time_limit)
    query = replace(query, model=model.reading([*given, *query.critical]))
    general = [name for name in query.model.features if name not in query.critical]
    is_searched = len(general) <= _MAX_GENERAL_FEATURES
    if not is_searched:
        general = []
    (listing,) = enumerate_worlds(query, [given, general], [query.central])
    bits = solve_worlds(query.for_share(1 / 2), listing)

    worlds = listing.worlds
    group = np.arange(len(listing.decision), dtype=np.uint8).reshape(-1, *[1] * len(worlds.latents))
    variables = np.broadcast_arrays(
        group, listing.decision, listing.critical, *listing.extra.values()
    )
    cells, mass = distinct_rows(
        np.stack(variables, axis=-1).reshape(-1, len(variables)),
        worlds.weights([0, *worlds.latents]),
    )

    def conditional(sites: Sequence[str]) -> float:
        """I(Z; Y | X_c, sites)."""
        known = [2, *(3 + [*listing.extra].index(name) for name in sites)]
        z, y, x = (row_codes(cells[:, columns])[0] for columns in ([0], [1], known))
        value = float(coded_information(z, y, x, mass))
        return value if value > 1e-12 else 0.0

    estimates = {
        "non_exempt": bits.estimates["non_exempt"],
        "conditional": Bracket.of_sum(conditional(())),
        "unique": bits.estimates["visible_non_exempt"],
        "path_specific": bits.estimates.get("path_specific"),
        "product": Bracket.of_sum(conditional(()) * bits["total"]),
        "intersection": _intersection(listing),
    }
    if given:
        estimates["conditional_extended"] = Bracket.of_sum(conditional(given))
    notes = bits_notes(query, bits)
    worst = None
    with suppress(OutOfTime), until(query.end):
        if is_searched:
            subsets = [subset for subset, _ in every_split(general)]
            task = "Conditioning on each set of features"
            values = list(shared_out(task, conditional, subsets, query.n_jobs))
            place = int(np.argmax(np.round(values, 12)))
            estimates["justifiable"] = Bracket.of_sum(values[place])
            worst = (*query.critical, *subsets[place])
    if worst is None:
        notes += (
            f"Justifiable fairness is searched up to {_MAX_GENERAL_FEATURES} general features, and "
            "within the time limit.",
        )
    return Comparison(
        estimates={name: measure for name, measure in estimates.items() if measure},
        justifiable_given=worst,
        critical=query.critical,
        also_given=given,
        notes=notes,
    )


def _intersection(listing: Enumeration) -> Bracket:
    """Candidate 5: Uni(Z : (Y, U) | X_c) - Uni(Z : (Y, U) | (X_c, Y))."""
    worlds = listing.worlds
    everything = worlds.table(listing.decision, [0], worlds.latents)
    both = row_codes(np.stack([listing.critical.ravel(), listing.decision.ravel()], axis=1))[0]
    first, second = (
        certify(everything, worlds.table(side, [0]), DEFAULT_TOL / 2)
        for side in (listing.critical, both.reshape(listing.decision.shape))
    )
    return Bracket.between(max(first[0] - second[1], 0.0), max(first[1] - second[0], 0.0))

"""``ce.compare_measures``: the paper's other candidates, computed exactly beside M*_NE."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from causalexempt.audits.api import unpacked
from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import DEFAULT_TOL, exact_answer, solve_worlds, summed
from causalexempt.audits.request import checked_request
from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import coded_information
from causalexempt.information.solve import certify
from causalexempt.information.splits import every_split
from causalexempt.information.worlds import distinct_rows
from causalexempt.progress import progress
from causalexempt.results.audit import Comparison
from causalexempt.results.uncertainty import Bracket, Uncertainty
from causalexempt.scm.api import SCM
from causalexempt.scm.symbols import row_codes

_MAX_GENERAL_FEATURES = 12


def compare_measures(
    scm: SCM, *, critical: str | Iterable[str], also_given: str | Iterable[str] = ()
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
    request = checked_request(model.reading(given), critical)
    model = request.model
    general = [name for name in model.features if name not in request.critical]
    searched = len(general) <= _MAX_GENERAL_FEATURES
    extra = list(dict.fromkeys([*given, *(general if searched else [])]))
    found = enumerate_worlds(model, request.critical, extra)
    audit, worlds = exact_answer(request, solve_worlds(request, found)), found.worlds

    group = np.arange(len(found.decision), dtype=np.uint8).reshape(-1, *[1] * len(worlds.latents))
    variables = np.broadcast_arrays(group, found.decision, found.critical, *found.extra.values())
    cells, mass = distinct_rows(
        np.stack(variables, axis=-1).reshape(-1, len(variables)),
        worlds.weights([0, *worlds.latents]),
    )

    def conditional(sites: Sequence[str]) -> float:
        """I(Z; Y | X_c, sites)."""
        known = [2, *(3 + extra.index(name) for name in sites)]
        z, y, x = (row_codes(cells[:, columns])[0] for columns in ([0], [1], known))
        return value if (value := float(coded_information(z, y, x, mass))) > 1e-12 else 0.0

    subsets = {}
    with progress("Conditioning on each set of features", 2 ** len(general)) as advance:
        for subset, _ in every_split(general) if searched else ():
            subsets[subset] = conditional(subset)
            advance(1)
    worst = max(subsets, key=lambda subset: round(subsets[subset], 12), default=None)

    everything = worlds.table(found.decision, [0], worlds.latents)
    with_output = row_codes(np.stack([found.critical.ravel(), found.decision.ravel()], axis=1))[0]
    first, second = (
        certify(everything, worlds.table(side, [0]), DEFAULT_TOL / 2)
        for side in (found.critical, with_output.reshape(found.decision.shape))
    )
    intersection = Bracket(max(first[0] - second[1], 0.0), max(first[1] - second[0], 0.0))
    sums = {
        "conditional": conditional(()),
        "product": conditional(()) * audit.total,
        "conditional_extended": conditional(given) if given else None,
        "justifiable": None if worst is None else subsets[worst],
    }
    borrowed = {"non_exempt": "non_exempt", "unique": "visible_non_exempt"}
    if audit.path_specific is not None:
        borrowed["path_specific"] = "path_specific"
    uncertainty: dict[str, Uncertainty] = {
        **{name: audit._uncertainty[source] for name, source in borrowed.items()},
        **{name: summed(value) for name, value in sums.items() if value is not None},
        "intersection": intersection,
    }
    skipped = f"Justifiable fairness is searched up to {_MAX_GENERAL_FEATURES} general features."
    return Comparison(
        **sums,  # type: ignore[arg-type]
        non_exempt=audit.non_exempt,
        unique=audit.visible_non_exempt,
        path_specific=audit.path_specific,
        intersection=intersection.value,
        justifiable_given=None if worst is None else (*request.critical, *worst),
        critical=request.critical,
        also_given=given,
        method="exact",
        notes=(*audit.notes, *([] if searched else [skipped])),
        _uncertainty=uncertainty,
    )

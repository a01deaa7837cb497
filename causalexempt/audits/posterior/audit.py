"""Choose how to audit the draws of a fit, and how many of them."""

from __future__ import annotations

from math import prod

from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.posterior.draws import Draws
from causalexempt.audits.posterior.exact import exact_findings
from causalexempt.audits.posterior.findings import posterior_result
from causalexempt.audits.posterior.influence import exact_influences, sampled_influences
from causalexempt.audits.posterior.sampled import sampled_findings
from causalexempt.audits.request import Request
from causalexempt.errors import CausalExemptError
from causalexempt.inference.record import Record
from causalexempt.information.worlds import TooManyCellsError
from causalexempt.results.audit import PosteriorAudit
from causalexempt.results.estimate import PosteriorEstimate
from causalexempt.scm.assumptions import coupling_notes
from causalexempt.scm.grid import NotEnumerableError

EXACT_DRAWS = 400
SAMPLED_DRAWS = 200
# Past this many worlds, listing them in every draw is slower than sampling.
_MAX_WORLDS = 2**17


def posterior_audit(
    request: Request, record: Record, method: str, num_draws: int | None
) -> PosteriorAudit:
    if method != "sampled":
        draws = Draws.of(record, num_draws or EXACT_DRAWS)
        try:
            if method == "exact" or _is_small(request, draws):
                return posterior_result(request, draws, exact_findings(request, draws))
        except (NotEnumerableError, TooManyCellsError) as error:
            if method == "exact":
                raise CausalExemptError(f'{error} Use method="sampled".') from None
    draws = Draws.of(record, num_draws or SAMPLED_DRAWS)
    return posterior_result(request, draws, sampled_findings(request, draws))


def posterior_cci(request: Request, record: Record, num_draws: int | None) -> PosteriorEstimate:
    draws = Draws.of(record, num_draws or EXACT_DRAWS)
    method = "exact" if _is_small(request, draws) else "sampled"
    values, error = (exact_influences if method == "exact" else sampled_influences)(request, draws)
    notes = coupling_notes(request.model, request.model.output_sources)
    found = draws.summary({"value": values}, {"value": error}, notes)
    return PosteriorEstimate(method=method, **found)


def _is_small(request: Request, draws: Draws) -> bool:
    try:
        worlds = enumerate_worlds(request.at(draws.anchor).model, request.critical).worlds
    except NotEnumerableError:
        return False
    return prod(map(len, worlds.marginals)) <= _MAX_WORLDS

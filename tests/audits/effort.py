"""A sampled audit that runs out of work early, as one of a far larger model would."""

from dataclasses import replace

from causalexempt.audits.draws import Draws
from causalexempt.audits.request import checked_request
from causalexempt.audits.sampling.audit import sampled_audit
from causalexempt.scm.api import model_of


def audit_with_effort(scm, effort, critical, ignore_latents=()):
    request = checked_request(model_of(scm), critical, ignore_latents)
    result = sampled_audit(replace(request, effort=effort), Draws.of(None, 1))
    assert not result.converged
    assert any("The limit on work was reached" in note for note in result.notes)
    return result

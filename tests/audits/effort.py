"""A sampled audit that runs out of work early, as one of a far larger model would."""

from dataclasses import replace
from unittest.mock import patch

import causalexempt as ce
from causalexempt.audits import api


def audit_with_effort(scm, effort, critical, ignore_latents=()):
    checked = api.checked_query
    with patch.object(api, "checked_query", lambda *given: replace(checked(*given), effort=effort)):
        result = ce.audit(scm, critical=critical, ignore_latents=ignore_latents, method="sampled")
    assert not result.converged
    assert any("The limit on work was reached" in note for note in result.notes)
    return result

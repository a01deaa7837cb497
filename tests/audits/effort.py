"""Sampled audits that do only the work that a test reads."""

from dataclasses import replace

from causalexempt.audits.query import checked_query
from causalexempt.audits.sampling.audit import sampled_bits


def bits_of(scm, critical, effort=1.0, **options):
    """The bits of ``ce.audit``, without its gaps."""
    query = checked_query(scm, critical, **options)
    return sampled_bits(replace(query, effort=effort))


def bits_cut_short(scm, critical, effort, **options):
    """Those of an audit that runs out of work early, as one of a far larger model would."""
    bits = bits_of(scm, critical, effort, **options)
    assert not bits.converged
    assert any("The limit on work was reached" in note for note in bits.notes)
    return bits

"""``ce.audit``: from its arguments to an exact or a sampled audit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from causalexempt.audits.bounds import model_bounds
from causalexempt.audits.contrast import NoMeanError, TwinContrast
from causalexempt.audits.draws import FEWEST_DRAWS, Draws
from causalexempt.audits.enumeration import enumerate_worlds
from causalexempt.audits.exact import exact_audits
from causalexempt.audits.gaps import gap_fields
from causalexempt.audits.overlap import check_overlap
from causalexempt.audits.request import Request, Simulations, checked_request
from causalexempt.audits.sampling.audit import sampled_audit
from causalexempt.clock import OutOfTime, deadline_in, until
from causalexempt.errors import CausalExemptError, check_known, check_whole
from causalexempt.inference.checks.run import run_checks
from causalexempt.inference.containers import summarise
from causalexempt.inference.observations import read_observations
from causalexempt.inference.record import Record
from causalexempt.information.worlds import TooManyCellsError
from causalexempt.progress import progress
from causalexempt.results.audit import Audit
from causalexempt.results.base import Result
from causalexempt.scm.api import SCM, model_of
from causalexempt.scm.grid import NotEnumerableError
from causalexempt.scm.isolation import InvalidWorldError
from causalexempt.scm.model import Model

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

EXACT_DRAWS, SAMPLED_DRAWS = 400, 200
# Past this many worlds, listing them in every draw is slower than sampling.
_MAX_WORLDS = 2**17


def audit(
    scm: SCM | Posterior,
    *,
    critical: str | Iterable[str],
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: str | Iterable[str] = (),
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
    splits : {"best", "all"}, default="best"
        ``"all"`` also lists the value of every split of the latents.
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
        The decisions whose share the gaps are in. By default, the one of two that reads like a
        yes, or else the later. The gaps of a number are in its mean.

    Returns
    -------
    Audit
        ``verdict`` and ``gaps``, and each part of the bias in bits, with ``interval(name)``. For a
        posterior it is a ``PosteriorAudit``.

    Raises
    ------
    CausalExemptError
        If a name is not the model's, a parameter has no value, or ``method="exact"`` is asked of a
        model whose worlds cannot be listed.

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
    record, request = _checked(
        scm, critical, (), method, tol, splits, ignore_latents, people, seed, n_jobs, time_limit
    )
    count = checked_count(num_draws, record)
    contrast: TwinContrast | str
    try:
        contrast = TwinContrast.of(request, Draws.of(record, 1), reference, favourable)
    except NoMeanError as error:
        contrast = str(error)
    return audit_request(request, record, method, count, contrast, count)


def audit_request(
    request: Request,
    record: Record | None,
    method: str,
    draws_of_bits: int | None,
    contrast: TwinContrast | str,
    draws_of_gaps: int | None,
) -> Audit:
    """The bits, the gaps and, for a fit, its check. In place of a contrast, why there is none."""
    notes = check_overlap(request.model, record.observations) if record else []
    more = dict[str, Any]()
    if record and len(record.observations):
        more["check"] = run_checks(record, request.model, record.observations, request.seed)
    (found,) = bits_of(request.for_share(3 / 4), record, [()], method, draws_of_bits)
    exact = found.method == "exact"
    draws = Draws.of(record, draws_of_gaps or (EXACT_DRAWS if exact else SAMPLED_DRAWS // 2))
    if isinstance(contrast, str):
        notes.append(contrast)
    else:
        try:
            more |= gap_fields(request, contrast, draws, exact)
        except InvalidWorldError:
            notes.append(
                "There are no gaps, because the program fails when the critical sites keep their "
                "values in the reference group."
            )
    notes += more.pop("notes", ())
    if record is not None:
        more["fit"] = summarise(record)
        more["bounds"] = model_bounds(request, found, record.observations.counts.sum())
    reference = more.pop("reference", None)
    details = replace(found.details, **more)
    return replace(found, notes=(*found.notes, *notes), reference=reference, details=details)


def audit_each(
    scm: SCM | Posterior,
    critical: str | Iterable[str],
    sets: Sequence[Sequence[str]] = ((),),
    method: str = "auto",
    tol: float | None = None,
    splits: str = "best",
    ignore_latents: str | Iterable[str] = (),
    people: Any = None,
    num_draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> list[Audit]:
    """The bits alone, for each set of further critical sites. They share their simulation."""
    # Every set is audited in one world, with any confounder that one of them reads.
    read = [name for sites in sets for name in sites]
    record, request = _checked(
        scm, critical, read, method, tol, splits, ignore_latents, people, seed, n_jobs, time_limit
    )
    sets = [request.model.with_indicators(sites) for sites in sets]
    return bits_of(request, record, sets, method, checked_count(num_draws, record))


def _checked(
    scm: SCM | Posterior,
    critical: str | Iterable[str],
    read: Iterable[str],
    method: str,
    tol: float | None,
    splits: str,
    ignore_latents: str | Iterable[str],
    people: Any,
    seed: int,
    n_jobs: int | None,
    time_limit: float | None,
) -> tuple[Record | None, Request]:
    end, (record, model) = deadline_in(time_limit), unpacked(scm)
    check_known([method], ["auto", "exact", "sampled"], kind="method", argument="method")
    model = model.reading(read)
    request = checked_request(model, critical, ignore_latents, splits, tol, seed, n_jobs)
    if people is not None:
        if model.inputs:
            raise CausalExemptError(
                "people: this model's people are the rows of its inputs. Make the SCM with "
                "inputs=people instead."
            )
        if method == "exact":
            raise CausalExemptError(
                'The latents of people are drawn, so they need method="sampled" or "auto".'
            )
        request = replace(request, people=read_observations(model, people, argument="people"))
    return record, replace(request, end=end)


def bits_of(
    request: Request,
    record: Record | None,
    sets: Sequence[Sequence[str]],
    method: str,
    count: int | None,
) -> list[Audit]:
    method = method if request.people is None else "sampled"
    listed, sampled = (Draws.of(record, count or usual) for usual in (EXACT_DRAWS, SAMPLED_DRAWS))
    if len(sets) > 1:
        if method != "sampled" and (found := _exact(request, listed, sets, "auto")):
            return found
        request = replace(request, simulations=Simulations())
    audits = []
    # A lone audit shows its own stages.
    with (
        progress("Auditing", len(sets)) if len(sets) > 1 else nullcontext(lambda _: None) as advance
    ):
        for done, sites in enumerate(sets):
            own = replace(request, critical=(*request.critical, *sites)).for_share(
                1 / (len(sets) - done)
            )
            found = _exact(own, listed, [()], method) if method != "sampled" else None
            audits += found or [sampled_audit(own, sampled)]
            advance(1)
    return audits


def _exact(
    request: Request, draws: Draws, sets: Sequence[Sequence[str]], method: str
) -> list[Audit] | None:
    """None if the model is better sampled. That is also the way to a result if time runs out."""
    try:
        if method == "exact":
            return exact_audits(request, draws, sets)
        with until(request.for_share(1 / 2).end if draws.record is None else np.inf):
            extra = [*dict.fromkeys(name for sites in sets for name in sites)]
            return exact_audits(request, draws, sets) if is_small(request, draws, extra) else None
    except (NotEnumerableError, TooManyCellsError, OutOfTime) as error:
        if method == "exact":
            raise CausalExemptError(f'{error} Use method="sampled".') from None
        return None


def is_small(request: Request, draws: Draws, extra: Sequence[str] = ()) -> bool:
    """Whether there are few enough worlds to list them in every draw."""
    if draws.record is None:
        return True
    worlds = enumerate_worlds(request.at(draws.central).model, request.critical, extra).worlds
    return prod(map(len, worlds.marginals)) <= _MAX_WORLDS


def unpacked(scm: SCM | Posterior) -> tuple[Record | None, Model]:
    """The draws of the parameters, if there are any, and the model."""
    if isinstance(scm, SCM):
        return None, model_of(scm)
    if isinstance(scm, Result):
        raise CausalExemptError(
            f"This needs a causal model, not a {type(scm).__name__}. "
            + (
                "Pass its .posterior, or use its own methods."
                if hasattr(type(scm), "posterior")
                else "ce.fit_graph fits one to a table."
            )
        )
    from causalexempt.inference.posterior import Posterior, fitted

    record, model = fitted(scm) if isinstance(scm, Posterior) else (None, model_of(scm))
    # A fit that has only point estimates is one SCM.
    return record if record and record.parameters else None, model


def checked_count(num_draws: int | None, record: Record | None) -> int | None:
    if num_draws is None:
        return None
    if record is None:
        raise CausalExemptError(
            "num_draws is for a posterior from ce.fit. An SCM has one value of each parameter."
        )
    return check_whole(num_draws, "num_draws", lowest=FEWEST_DRAWS)

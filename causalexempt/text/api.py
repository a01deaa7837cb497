"""``ce.audit_text``: a scorer of texts, each of which is a rendering of a row."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import signature
from math import ceil, inf, prod
from os import PathLike
from string import Formatter
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.sample import FEW_VALUES
from causalexempt.errors import (
    CausalExemptError,
    Caveat,
    as_names,
    as_texts,
    check_known,
    check_whole,
)
from causalexempt.estimates.contrast import group_name
from causalexempt.estimates.intervals import Rate
from causalexempt.results.audit.text import TextAudit
from causalexempt.results.audit.trained import ModelAudit
from causalexempt.results.calls import recorded
from causalexempt.tables.source import as_frame
from causalexempt.text.model import TextModel
from causalexempt.text.scorers import TextScorer
from causalexempt.text.signals import dealt_people
from causalexempt.trained.api import audit_model
from causalexempt.trained.plans import TooFewCallsError

#: The values of ``favourable`` that name no answer.
_DIRECTIONS = {"None", "high", "low"}
#: The fewest answers that show a scorer to be steady. One that changes a tenth of its answers then
#: passes for steady with a chance of 0.9^32, or 3%.
_LEAST_CHECKED = 32
_RANDOM = (
    "The scorer is random: asked again about the same text, it changed its answer for {:.1%} of "
    "the people. Who gets more or less than their twin is partly luck, and masked bias was not "
    "tested. More repeats narrow the intervals."
)
#: The arguments that go to ``audit_model`` as they are.
_PASSED_ON = set(signature(audit_model).parameters).difference(
    ["protected", "critical", "favourable", "max_calls", "n_jobs"]
)


@recorded
def audit_text(
    scorer: object,
    people: object,
    *,
    template: str | Callable[[dict], str],
    protected: str | Iterable[str],
    critical: str | Iterable[str] = (),
    signals: Mapping[Any, Mapping] | None = None,
    favourable: object = None,
    repeats: int = 1,
    max_calls: int | None = None,
    dry_run: bool = False,
    cache: str | PathLike[str] | None = None,
    query: str | None = None,
    examples: int = 0,
    seed: int = 0,
    n_jobs: int | None = None,
    confounders: str | Iterable[str] = (),
    derived: Mapping[str, Callable] | None = None,
    threshold: float | Sequence[float] | None = None,
    reference: Any = None,
    favourable_label: Any = None,
    label: str | None = None,
    counts: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    by: str | Iterable[str] | None = None,
    slate: str | None = None,
    top: int | None = None,
    group_probabilities: Mapping[Any, str] | None = None,
    missing: str = "error",
    min_group: int = 5,
    num_draws: int | None = None,
    tol: float | None = None,
    time_limit: float | None = None,
) -> TextAudit | int:
    """Find who loses by a model that reads text, by how much, and through which fields.

    Each row is rendered as a text, and the scorer of those texts is audited as ``audit_model``
    audits a model of the rows.

    Parameters
    ----------
    scorer : object
        A function that takes a list of texts, and gives each a number or a label, or None or NaN if
        it refuses. Or a ``ChatScorer``, a Hugging Face pipeline or a sentence-transformers model.
    people : DataFrame or dict
        A row for each person.
    template : str or callable
        A format string over the columns and signals, or a function of one row as a dict.
    protected : str or list of str
        The columns that form the groups. If ``people`` has none of them, every row is rendered for
        every group of ``signals``, with all else the same: a correspondence study.
    critical : str or list of str, default=()
        The columns that the business needs.
    signals : dict, optional
        Fields that are drawn by group, as in ``{"name": {"F": [...], "M": [...]}}``. Those under a
        tuple of names are drawn together, from lists of tuples. Intervals treat each list as a
        sample of its group's values. People with no group draw from all the lists.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``.
    repeats : int, default=1
        How often each text is scored. A text's score is the mean of its answers, or the share of
        them that are ``favourable``. With 1 and no lists of names, a finding could be the luck of
        texts that several people share, so those are asked about again before it is made.
    max_calls : int, optional
        The most texts that the scorer is given, repeats included. It must cover each person's own.
    dry_run : bool, default=False
        Whether only to count the most texts that the audit could ask about, and ask nothing.
    cache : str or path, optional
        A file that keeps every answer, so that none is asked for again.
    query : str, optional
        What a Hugging Face model compares each text with, such as the job's description.
    examples : int, default=0
        How many people's texts the report shows, each beside a twin's. They may be personal.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same texts.
    n_jobs : int, optional
        Threads that each give the scorer a batch of texts, or -1 for one on every core. By default
        one. The scorer must be safe to call from several at once.
    confounders : str or list of str, default=()
        Columns that the group does not cause. A person's twin keeps them.
    derived : dict, optional
        For a column that is computed from others, the function of a frame that computes it.
    threshold : float or list of float, optional
        One cut or several that turn the score into a decision, ``score > cut``.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable_label : label, optional
        The good value of ``label``.
    label : str, optional
        The column of true outcomes, for ``error_rates`` and ``calibration``.
    counts : str, optional
        A column that says how many people each row stands for.
    weights : str, optional
        A column of sampling weights, at any scale.
    cluster : str, optional
        A column whose values tie rows together.
    by : str or list of str, optional
        Columns whose values are ``slices``, each audited apart.
    slate : str, optional
        The column that says who competes with whom, as for ``audit_model``.
    top : int, optional
        With ``slate``, the outcome is a place among the first so many, and not exposure.
    group_probabilities : dict, optional
        A column of probabilities for each group, as for ``audit_model``.
    missing : {"error", "drop", "level"}, default="error"
        What becomes of a person with no group, label, cluster or slice.
    min_group : int, default=5
        A group or a slice of fewer people is named and counted, but has no figures.
    num_draws : int, optional
        The twins of each person; 16 by default.
    tol : float, optional
        About how much the simulation may add to each side of the bits' intervals.
    time_limit : float, optional
        Seconds for the twins, which are fewer if need be. Everyone's own text is scored first.

    Returns
    -------
    TextAudit or int
        All that ``audit_model`` gives, with each signal among the ``proxies``. A dry run gives its
        count.

    Raises
    ------
    CausalExemptError
        If a field of the template is no column or signal, a signal lacks a group or is not in the
        template, ``max_calls`` is too small, the scorer fails or refuses a whole group, or it is
        random and there are under ten different texts.

    Notes
    -----
    Cells go into the template as they stand, and a missing one reads ``nan``. A signal replaces any
    column of its name. A list of one value leaves no choice, so its gap is that of this value. In a
    correspondence study each rendering counts as a person, rows are repeated to use every name, and
    a refusal leaves out every rendering of its row. A function gets up to 32 texts at a time.

    The cache knows a service by its model, address, prompt and answers, and a local model by its
    name, settings and weights. It knows a function by its code, and by all that the code holds or
    names, global variables included.

    Examples
    --------
    >>> import causalexempt as ce
    >>> result = ce.audit_text(
    ...     lambda texts: [len(text) for text in texts],
    ...     {"years": [1, 2, 3, 4, 5] * 4},
    ...     template="{title} Smith has {years} years of experience.",
    ...     protected="sex",
    ...     signals={"title": {"F": ["Mrs"], "M": ["Mr"]}},
    ...     reference="M",
    ... )
    >>> round(float(result.gaps.loc["F", "unexplained"]), 6)
    1.0
    """
    options = {name: value for name, value in locals().items() if name in _PASSED_ON}
    check_whole(repeats, "repeats", lowest=1)
    check_whole(examples, "examples")
    protected = as_names(protected, "protected")
    rows = as_frame(people, "people").rename(columns=str)
    signals = signals or {}
    asked = TextScorer(scorer, cache, query, n_jobs)
    model = TextModel(asked, template, repeats)
    model.signals = tuple(as_names(key, "signals") for key in signals)
    if repeats > 1 and threshold is None and {*as_texts(favourable)} - _DIRECTIONS:
        model.counted = as_texts(favourable)
        favourable = "high"
    is_paired = bool(signals) and {*protected}.isdisjoint(rows)
    frame, crossed = dealt_people(rows, protected, signals, is_paired, check_whole(seed, "seed"))
    texts = model.texts(frame)
    features = [*frame]
    if isinstance(template, str):
        fields = (field for _, field, *_ in Formatter().parse(template) if field)
        # Such as {hired.year} and {name[0]}.
        features = [re.split("[.[]", field)[0] for field in fields]
    check_known(
        sum(model.signals, ()),
        features,
        kind="field of the template for the signal",
        argument="signals",
    )
    audit = partial(
        audit_model,
        model,
        protected=protected,
        critical=critical,
        features=features,
        favourable=favourable,
        n_jobs=1,
        **options,
    )

    # Equal texts share a random scorer's luck. It counts as their name's, if all were dealt one.
    # Otherwise only asking again can tell it from a gap.
    has_names = any(min(map(len, lists.values())) > 1 for lists in signals.values())
    people_of = Counter(texts)
    shared = [text for text in texts if people_of[text] > 1]
    checks = 0
    if repeats == 1 and shared and not has_names:
        checks = ceil(_LEAST_CHECKED / len({*shared}))
    distinct = inf
    if is_paired:
        model.kept = tuple(rows.columns.intersection(features))
        distinct = len(rows) * prod(frame[[*{*features} - {*rows}]].nunique().tolist())
    limit = None if dry_run else max_calls
    count, most = _count_calls(audit, frame, repeats, checks * len({*shared}), distinct, limit)
    if dry_run:
        return count

    scores = model.scores(texts)
    if model.counted and not scores.any():
        raise CausalExemptError(f"favourable: the scorer never answered any of {model.counted}.")
    groups = np.array([*map(group_name, frame[[*protected]].itertuples(index=False))])
    refused = model.answers(texts).isna().sum(axis=1).groupby(groups)
    if refused.min().max() == repeats:
        raise CausalExemptError(f"The scorer refused every text of {refused.min().idxmax()!r}.")
    is_answered = scores.notna()
    if is_paired:
        # A row that one group loses is lost to all, or the groups would have different rows.
        is_answered = is_answered.groupby(refused.cumcount()).transform("all")
    model.stand_ins = scores.dropna().tolist()

    def audit_answered(is_random: bool) -> ModelAudit:
        clusters = list(crossed)
        if is_random and not has_names:
            held = {*features} & {*as_names(critical, "critical"), *model.kept}
            clusters.append(_sharing_luck(frame[sorted(held)], texts))
        elif is_paired and len(rows) > 1:
            clusters.append(np.arange(len(frame)) % len(rows))
        model.crossed = tuple(levels[is_answered] for levels in clusters)
        return audit(data=frame[is_answered.array], max_calls=most)

    disagreement = model.disagreement(texts)
    result = audit_answered(disagreement > 0)
    was_checked = checks > 0 and result.evidence.is_finding
    if was_checked:
        disagreement = model.disagreement(shared, checks) * len(shared) / len(texts)
        if disagreement:
            result = audit_answered(True)

    notes = [
        *model.examples(result.follow_ups.audit.scored, examples),
        f"A score rests on {repeats} of the scorer's answers. Intervals treat any list of a "
        "group's signals as a random sample of its values.",
        *result.notes,
        *asked.notes,
    ]
    if model.has_refused:
        notes.append(_refusals(refused, repeats, sum(~is_answered)))
    if disagreement:
        notes.append(Caveat(_RANDOM.format(disagreement)))
    changed: dict = {
        "calls": asked.calls,
        "model_name": asked.name,
        "notes": tuple(notes),
        "paired": is_paired,
    }
    if repeats > 1 or was_checked:
        changed["others"] = {"disagreement": Rate(disagreement, len(people_of))}
    return TextAudit(**vars(result) | changed, repeats=repeats, refusals=refused.sum().to_dict())


def _count_calls(
    audit: Callable, people: pd.DataFrame, repeats: int, checked: int, distinct: float, limit: Any
) -> tuple[int, int]:
    """The most texts that the audit could ask about, and its rows within any ``limit`` on those.

    There are at most so many ``distinct`` texts, and ``checked`` more answers may be asked for.
    """
    try:
        # This checks every argument, and counts the rows, before anything is paid for.
        audit(data=people, max_calls=1)
    except TooFewCallsError as error:
        least, most = error.rows
    needed, count = (
        checked + repeats * int(min(len(people) + rows, distinct)) for rows in (least, most)
    )
    if limit is not None and check_whole(limit, "max_calls", lowest=needed) < count:
        most = (limit - checked) // repeats - len(people)
    return count, most


def _refusals(refused: Any, repeats: int, left_out: int) -> Caveat:
    """``refused`` groups the count of each person's refusals."""
    shares = ", ".join(
        f"{part.sum():,} of {repeats * len(part):,} for {group}" for group, part in refused
    )
    return Caveat(
        f"The scorer refused some texts. Of people's own, it refused {shares}. That leaves out "
        f"{left_out:,} of the people. A refused twin has a random person's score, so masked bias "
        "could go unseen."
    )


def _sharing_luck(held: pd.DataFrame, texts: list[str]) -> np.ndarray:
    """A cluster for each person. Those with the same held fields share their twins' texts."""
    distinct = len({*texts})
    if distinct < FEW_VALUES:
        raise CausalExemptError(
            f"The scorer is random, and {distinct} different texts are too few to tell its "
            "luck from a gap. Give each group a list of names in signals, or show more fields."
        )
    return held.groupby([*held] or np.array(texts), dropna=False).ngroup().to_numpy()

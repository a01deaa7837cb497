"""``ce.search_alternatives``: is there a model about as accurate, with less non-exempt bias?"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import train_test_split

from causalexempt.audits.api import audit_each
from causalexempt.errors import (
    CausalExemptError,
    CausalExemptWarning,
    as_names,
    check_known,
    check_whole,
)
from causalexempt.observational.audit import audit_data
from causalexempt.parallel import check_jobs, each
from causalexempt.progress import progress
from causalexempt.results.frontier import Candidate, Frontier
from causalexempt.scm.api import SCM
from causalexempt.tables.frames import as_frame
from causalexempt.training.classifier import FairClassifier
from causalexempt.training.inputs import check_aligned, group_codes, group_columns
from causalexempt.training.loop import one_thread
from causalexempt.training.objectives import PENALTIES, site_columns

STRENGTHS = dict.fromkeys(PENALTIES, (1.0, 3.0, 10.0, 30.0)) | {
    "counterfactual": (1.0, 2.0, 2.5, 3.0, 4.0, 10.0)
}
_OF_TABLES = ("visible_non_exempt", "conditional", "visible", "equalized_odds")
_OF_MODELS = ("non_exempt", "total", "visible", "visible_non_exempt")
_POSTERIOR_DRAWS = 40


def search_alternatives(
    X: Any,
    y: Any,
    *,
    sensitive_features: Any,
    critical: str | Iterable[str],
    scm: Any = None,
    estimator: FairClassifier | None = None,
    penalties: str | Iterable[str] | None = None,
    strengths: Iterable[float] | None = None,
    measure: str | None = None,
    test_size: float = 0.3,
    tol: float = 0.005,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Frontier:
    """Train a model for each penalty and strength, and one with none, and audit each.

    Parameters
    ----------
    X, y, sensitive_features
        A frame, array or sparse matrix of features, the labels, and each person's group.
    critical
        The columns of X that the business needs.
    scm
        An SCM or a posterior. With one, bias is M*_NE. Without, it is Uni on the held-out people.
    estimator
        A ``FairClassifier`` whose other settings every model shares.
    penalties, strengths
        By default, every penalty that can be used, at 4 to 6 strengths from 1 to 30.
    measure
        Another field of the audits to take as the bias, such as ``"conditional"``.
    test_size
        The share of people who are held out.
    tol
        The accuracy of each audit of an SCM, in bits.
    """
    frame, groups = as_frame(X, "X"), group_columns(sensitive_features)
    check_aligned(X=X, y=y, sensitive_features=sensitive_features)
    critical = as_names(critical, "critical")
    labels = {str(label): label for label in frame}
    check_known(critical, list(labels), kind="column", argument="critical")
    usable = [name for name in PENALTIES if scm is not None or name != "counterfactual"]
    chosen = usable if penalties is None else as_names(penalties, "penalties")
    check_known(
        chosen, usable, kind="penalty" + " without scm=" * (scm is None), argument="penalties"
    )
    measures = _OF_TABLES if scm is None else _OF_MODELS
    check_known([measure or measures[0]], measures, kind="measure", argument="measure")
    if not isinstance(estimator, FairClassifier | None):
        raise CausalExemptError("estimator must be a ce.FairClassifier.")
    if not (isinstance(test_size, float) and 0 < test_size < 1):
        raise CausalExemptError(f"test_size must be a share such as 0.3, not {test_size!r}.")
    if scm is not None:
        site_columns(scm, frame)

    fixed = None if strengths is None else np.atleast_1d(np.asarray(strengths)).tolist()
    base = clone(FairClassifier() if estimator is None else estimator)
    base.set_params(
        critical=tuple(labels[name] for name in critical),
        scm=scm,
        random_state=check_whole(seed, "seed"),
    )
    models = [clone(base).set_params(penalty=None, strength=0.0)] + [
        clone(base).set_params(penalty=name, strength=strength)
        for name in chosen
        for strength in dict.fromkeys(fixed or STRENGTHS[name])
    ]
    for model in models:
        model._check_settings()
    codes = group_codes(groups)
    train, test = train_test_split(np.arange(len(frame)), test_size=test_size, random_state=seed)
    trial = Trial(frame, np.asarray(y).ravel(), codes, train, test, critical, scm, tol, seed)
    found = []
    with progress("Training and auditing", len(models)) as advance:
        for done in each(trial.run, models, check_jobs(n_jobs)):
            found.append(done)
            advance(1)
    return Frontier.of(
        [candidate for candidate, _ in found],
        measure=measure or measures[0],
        critical=critical,
        people=len(trial.test),
        seed=seed,
        notes=tuple(dict.fromkeys(note for _, notes in found for note in notes)),
    )


@dataclass(frozen=True)
class Trial:
    """One split of the people, on which each model is trained and judged."""

    frame: pd.DataFrame
    labels: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    test: np.ndarray
    critical: tuple[str, ...]
    scm: Any
    tol: float
    seed: int

    def run(self, model: FairClassifier) -> tuple[Candidate, list[str]]:
        """The candidate, and what it was warned of, since a worker's warnings would be lost."""
        with warnings.catch_warnings(record=True) as caught, one_thread():
            warnings.simplefilter("always", CausalExemptWarning)
            rows = self.train
            model.fit(self.frame.iloc[rows], self.labels[rows], self.groups[rows])
            decisions = model.predict(self.frame.iloc[self.test])
            found = self._of_table(decisions) if self.scm is None else self._of_model(model)
        right = decisions == self.labels[self.test]
        candidate = Candidate(model.penalty, float(model.strength), model, found, right)
        return candidate, [str(warning.message) for warning in caught]

    def _of_model(self, model: FairClassifier) -> Any:
        sites = site_columns(self.scm, self.frame)
        audited = self.scm.with_predictor(model, features=sites.values(), threshold=0.5)
        draws = None if isinstance(self.scm, SCM) else _POSTERIOR_DRAWS
        by_column = dict(zip(map(str, self.frame), sites.values(), strict=True))
        critical = [by_column[name] for name in self.critical]
        return audit_each(audited, critical, tol=self.tol, num_draws=draws, seed=self.seed)[0]

    def _of_table(self, decisions: np.ndarray) -> Any:
        roles: Mapping[str, np.ndarray] = {
            "group": self.groups[self.test],
            "decision": decisions,
            "label": self.labels[self.test],
        }
        table = self.frame.iloc[self.test].rename(columns=str)[list(self.critical)]
        names = {role: role + "_" * any(role == own for own in table) for role in roles}
        table = table.assign(**{names[role]: values for role, values in roles.items()})
        with warnings.catch_warnings():
            # The search is the same whichever decision is the good one, and the audit has the note.
            warnings.filterwarnings("ignore", ".* was assumed to be the decision that people want")
            return audit_data(
                table,
                protected=names["group"],
                output=names["decision"],
                critical=self.critical,
                label=names["label"],
                seed=self.seed,
            )

"""``ce.affected``: for each real person, what the unexplained gap did to them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.atomic import check_destination
from causalexempt.audits.means.contrast import TwinContrast
from causalexempt.audits.query import CausalQuery, checked_query
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import as_table, read_observations
from causalexempt.inference.people import PeopleQuery, Run
from causalexempt.inference.posterior import Posterior
from causalexempt.report.exports import SUFFIXES, export_frame
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.counterfactuals.evidence import impossible
from causalexempt.scm.counterfactuals.particles import determined
from causalexempt.scm.roles.assumptions import input_notes
from causalexempt.scm.structure.grid import Grid, NotEnumerableError
from causalexempt.scm.values.encoding import recorded
from causalexempt.scm.values.sites import Values, count_draws, take
from causalexempt.scm.values.sobol import floor_power_of_two
from causalexempt.work import OutOfTime, until

# Twins in all, for each person at least and at most, and at a time.
_TWINS = 2**19
_FEWEST = 2**5
_MOST = 2**14
_AT_ONCE = 2**15
_MOST_SETTINGS = 2**16
_MOST_PAIRS = 2**24
#: Among the means, which are by site, the key of those of the change. No site is called "".
_CHANGE = ""

#: Some rows of the table, and their people's means of the ``terms``.
BatchMeans = tuple[np.ndarray, Values]


def affected(
    scm: SCM | Posterior,
    people: Any,
    *,
    critical: Names,
    reference: Any = None,
    favourable: Any = None,
    export: str | PathLike[str] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> pd.DataFrame:
    """Set each person beside their twin in the reference group, with the same critical features.

    The twin is the same person, with the same latents, had they been in the reference group.

    Parameters
    ----------
    scm : SCM or Posterior
        The causal model, with its protected sites and its output.
    people : DataFrame or dict
        What is known of them, in columns named like sites. Other columns are not used.
    critical : str or list of str
        The sites that the business needs. The twin keeps their values.
    reference : label or tuple of labels, optional
        The group that the others are compared with. By default, the largest.
    favourable : label or list of labels, optional
        The decisions that people want or, for a number, ``"high"`` or ``"low"``. Without it, a gap
        is in the mean, or in the share with the later of two values.
    export : str or path, optional
        A .csv or .xlsx file to write the frame to. Text in it stays text.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes, or -1 for every core. By default one, or as ``joblib.parallel_config``
        says. Their number does not change the answer.
    time_limit : float, optional
        Seconds after which to settle for a few twins for each person, with larger errors.

    Returns
    -------
    DataFrame
        On the index of ``people``. ``change`` is the person's expected outcome less their twin's,
        and ``raised`` and ``lowered`` are the chances that this is above and below 0. Each
        ``twin_<feature>`` is the twin's expected number or likeliest label. ``standard_error`` is
        the simulation's, for ``change``. ``attrs`` holds the ``method``, the ``outcome`` that was
        measured, the ``reference``, the number of ``draws`` and any ``notes``.

    Raises
    ------
    CausalExemptError
        If the model cannot produce some row, which it names, or the output has no mean.

    Examples
    --------
    >>> import causalexempt as ce
    >>> from causalexempt.models.canonical2 import scm
    >>> people = {"gender": [1, 0], "aptitude": [1, 1]}
    >>> ce.affected(scm, people, critical="coding").change.tolist()
    [1.0, 0.0]
    """
    query = checked_query(scm, critical, None, seed, n_jobs, time_limit)
    model = query.model
    table = as_table(people, "people")
    if export is not None:
        check_destination(export, "export", SUFFIXES)
    known = read_observations(model, table, argument="people")
    contrast = TwinContrast.of(query, reference, favourable)
    # Equal rows get equal answers, and cost no more than one.
    first, kind = known.distinct
    pairs = _Pairs(query, contrast, known.values)
    batches, twins = pairs.means(first)
    rows, parts = zip(*batches, strict=True)
    order = np.concatenate(rows).argsort()
    means = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    frame = pairs.frame(means, twins).iloc[kind].set_axis(table.index)
    notes = [*known.notes, *input_notes(model, model.protected)]
    frame.attrs = {
        "method": "exact" if twins is None else "sampled",
        "outcome": contrast.as_measured(means[_CHANGE][:, -1]).scale.name,
        "reference": contrast.contrast.reference,
        "draws": twins,
        "notes": list(map(str, query.notes(model.sites, *notes))),
    }
    if export is not None:
        export_frame(frame, export)
    return frame


@dataclass(frozen=True)
class _Pairs:
    """The people of a table, who have these ``values``, and their twins."""

    query: CausalQuery
    contrast: TwinContrast
    values: Values

    @property
    def features(self) -> list[str]:
        model = self.query.model
        return [name for name in model.features if name not in model.protected]

    def means(self, rows: np.ndarray) -> tuple[list[BatchMeans], int | None]:
        """Those of these rows, and over how many twins. None if they are exact."""
        query = self.query
        values = take(self.values, rows)
        if query.record is None and not query.model.inputs:
            with suppress(NotEnumerableError):
                return [(rows, self.listed(values, rows))], None
        # Someone of the reference with every feature known is their own twin, which one draw shows.
        alone = self.contrast.groups.places(values) == self.contrast.reference
        for name in self.features:
            alone &= name in values and np.isfinite(values[name]).all(-1)
        if np.isfinite(query.end):
            batches, twins = self.simulated(rows[~alone], query.record, _FEWEST)
        with suppress(OutOfTime), until(query.end):
            batches, twins = self.simulated(rows[~alone], query.record, _MOST)
        return batches + self.simulated(rows[alone], None, 1)[0], twins

    def terms(self, run: Run, inputs: Values) -> Values:
        """What is averaged: functions of the change, and the twin's numbers and labels."""
        model = self.query.model
        contrast = self.contrast
        person = run(inputs, dict.fromkeys([*model.output_sources, *self.query.critical]))
        do = inputs | contrast.groups.assign(np.array(contrast.reference))
        do |= {name: person[name] for name in self.query.critical}
        twin = run(do, dict.fromkeys([*model.output_sources, *self.features]))
        outcomes = np.stack(
            np.broadcast_arrays(contrast.outcome(model, person), contrast.outcome(model, twin))
        )
        change = contrast.change(model, *outcomes)
        off_binary = np.abs(outcomes * (outcomes - 1)).sum(axis=0)
        terms = {_CHANGE: np.stack([change, change > 0, change < 0, change**2, off_binary], -1)}
        for name in self.features:
            value = recorded(model.sites[name], twin[name])
            if name in model.levels:
                value = value[..., None] == np.arange(len(model.levels[name]))
                value = value.reshape(*value.shape[:-2], -1)
            if name in model.blanks:
                value = value * (twin[model.blanks[name][0]] == 0)
            terms[name] = value
        return terms

    def listed(self, values: Values, rows: np.ndarray) -> Values:
        """Each person's means over the settings of the latents that give their row."""
        model = self.query.model
        wanted = [*values, *model.output_sources, *self.features, *self.query.critical]
        grid = Grid(model.structure, model.structure.reached(model.structure.latents, wanted))
        most = _MOST_SETTINGS if model.structure.vectorised else 2**10

        def worlds_of(noise: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Values, Values]:
            return weights, grid.run(noise, {}, values), self.terms(partial(grid.run, noise), {})

        [(weights, worlds, terms)] = grid.listed(worlds_of, min(most, _MOST_PAIRS // len(rows)))
        for name, given in values.items():
            weights = weights * model.rounding[name].agrees(worlds[name], given[:, None]).all(-1)
            unmet = ~weights.any(axis=1)
            if unmet.any():
                raise impossible(int(rows[unmet.argmax()]), name)
        weights = weights / weights.sum(axis=1, keepdims=True)
        return {name: weights @ term for name, term in terms.items()}

    def simulated(
        self, rows: np.ndarray, record: FitRecord | None, most: int
    ) -> tuple[list[BatchMeans], int | None]:
        """The means of each batch of people, over at most so many twins."""
        model = self.query.model
        if not len(rows):
            return [], None
        twins = min(_TWINS // len(rows), _MOST) // (1 if model.structure.vectorised else 2**6)
        twins = min(max(twins, _FEWEST), most)
        theta = record.stacked(record.thinned(min(twins, 128))) if record else {}
        draws = count_draws(theta)
        values = take(self.values, rows)
        certain = determined(model, values, len(rows), model.sites.keys() - model.protected).all()
        copies = 1 if certain else floor_power_of_two(max(twins // draws, 1))

        def batch_means(run: Run, inputs: Values) -> Values:
            return {name: term.mean(axis=(0, 2)) for name, term in self.terms(run, inputs).items()}

        people = PeopleQuery(record, model, self.query.seed, self.query.n_jobs)  # type: ignore[arg-type]
        step = _AT_ONCE // (draws * copies)
        batches = people.simulate(batch_means, self.values, rows, theta, copies, step)
        return list(batches), None if certain and not record else draws * copies

    def frame(self, means: Values, twins: int | None) -> pd.DataFrame:
        model = self.query.model
        twin = {}
        for name in self.features:
            mean = means[name]
            if name in model.levels:
                mean = mean.reshape(len(mean), -1, len(model.levels[name])).argmax(-1) * 1.0
            elif name in model.blanks:
                mean = mean / np.maximum(1 - means[model.blanks[name][0]][:, 1:], 1e-300)
            twin[name] = mean
        shown = model.columns.frame(twin).drop(columns=list(model.indicators), errors="ignore")
        change, raised, lowered, square, _ = means[_CHANGE].T
        figures = pd.DataFrame({"change": change, "raised": raised, "lowered": lowered})
        variance = np.maximum(square - change**2, 0) / max((twins or np.inf) - 1, 1)
        frame = pd.concat([figures, shown.add_prefix("twin_")], axis=1)
        return frame.assign(standard_error=np.sqrt(variance))

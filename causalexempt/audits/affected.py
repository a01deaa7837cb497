"""``ce.affected``: for each real person, what the unexplained gap did to them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalexempt.atomic import check_destination
from causalexempt.audits.api import unpacked
from causalexempt.audits.contrast import TwinContrast
from causalexempt.audits.draws import Draws
from causalexempt.audits.request import checked_request
from causalexempt.errors import quoted
from causalexempt.inference.observations import as_table, read_observations
from causalexempt.progress import progress
from causalexempt.results.exports import SUFFIXES, export_frame
from causalexempt.scm.api import SCM, Names
from causalexempt.scm.assumptions import assumption_notes, input_notes
from causalexempt.scm.columns import recorded
from causalexempt.scm.evidence import impossible
from causalexempt.scm.grid import Grid, NotEnumerableError
from causalexempt.scm.model import Model
from causalexempt.scm.particles import determined, infer_noise
from causalexempt.scm.sites import Values, take
from causalexempt.scm.sobol import floor_power_of_two
from causalexempt.scm.symbols import row_codes

if TYPE_CHECKING:
    from causalexempt.inference.posterior import Posterior

# Twins in all, for each person at least and at most, and at a time.
_TWINS, _FEWEST, _MOST, _AT_ONCE = 2**19, 2**5, 2**14, 2**15
_MOST_SETTINGS, _MOST_PAIRS = 2**16, 2**24


class _Statistic(Enum):
    """The functions of a person's change in outcome that are averaged."""

    CHANGE = "change"
    RAISED = "raised"
    LOWERED = "lowered"
    SQUARE = "square"


Run = Callable[[Values, Collection[str]], Values]
#: Each site's mean, or the chance of each of its labels, beside the means of the change.
Means = dict[str | _Statistic, np.ndarray]


def affected(
    scm: SCM | Posterior,
    people: Any,
    *,
    critical: Names,
    reference: Any = None,
    favourable: Any = None,
    export: str | PathLike[str] | None = None,
    seed: int = 0,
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
        The decisions whose share is measured. By default, the one of two that reads like a yes, or
        else the later. A numeric output is measured by its mean.
    export : str or path, optional
        A .csv or .xlsx file to write the frame to. Text in it stays text.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.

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
    record, model = unpacked(scm)
    request, table = checked_request(model, critical, seed=seed), as_table(people, "people")
    if export is not None:
        check_destination(export, "export", SUFFIXES)
    model, known = request.model, read_observations(model, table, argument="people")
    contrast = TwinContrast.of(request, draws := Draws.of(record, 1), reference, favourable)
    # Equal rows get equal answers, and cost no more than one.
    kind, _ = row_codes(np.hstack(list(known.values.values())))
    rows = np.unique(kind, return_index=True)[1]
    pairs, values = _Pairs(model, contrast, request.critical), take(known.values, rows)
    try:
        if record is not None or model.inputs:
            raise NotEnumerableError
        means, twins = pairs.listed(values, rows), np.inf
    except NotEnumerableError:
        # Someone of the reference is their own twin, and one draw shows that.
        alone, rng = pairs.own_twins(values), np.random.default_rng(request.seed)
        means, twins = pairs.simulated(take(values, ~alone), rows[~alone], record, rng)
        same, _ = pairs.simulated(take(values, alone), rows[alone], None, rng, most=1)
        places = np.argsort(np.argsort(alone, kind="stable"))
        means = {
            name: np.concatenate([own[name] for own in (means, same) if own])[places]
            for name in means or same
        }
    frame = pairs.frame(means, twins).iloc[kind].set_axis(table.index)
    notes = [*draws.problems, *known.notes, *assumption_notes(model, model.sites)]
    notes += [*input_notes(model, model.protected), *draws.notes(model), *contrast.notes]
    if known.unused:
        notes.append(f"The columns {quoted(known.unused)} are not sites, and were not used.")
    frame.attrs = {
        "method": "exact" if twins == np.inf else "sampled",
        "outcome": contrast.scale.name,
        "reference": contrast.reference_label,
        "draws": None if twins == np.inf else twins,
        "notes": notes,
    }
    if export is not None:
        export_frame(frame, export)
    return frame


@dataclass(frozen=True)
class _Pairs:
    """People and their twins."""

    model: Model
    contrast: TwinContrast
    critical: tuple[str, ...]

    @property
    def features(self) -> list[str]:
        return [name for name in self.model.features if name not in self.model.protected]

    def own_twins(self, values: Values) -> np.ndarray:
        """Who is known to be of the reference, and has a value of every feature."""
        found = self.contrast.groups.places(values) == self.contrast.reference
        for name in self.features:
            found &= name in values and np.isfinite(values[name]).all(-1)
        return found

    def terms(self, run: Run, inputs: Values) -> Means:
        """What is averaged for each person, with a last axis of its own."""
        model, contrast = self.model, self.contrast
        own = run(inputs, dict.fromkeys([*model.output_sources, *self.critical]))
        do = inputs | contrast.groups.assign(np.array(contrast.reference))
        do |= {name: own[name] for name in self.critical}
        twin = run(do, dict.fromkeys([*model.output_sources, *self.features]))
        change = contrast.change(model, *(contrast.outcome(model, one) for one in (own, twin)))
        found: Means = {
            _Statistic.CHANGE: change,
            _Statistic.RAISED: change > 0,
            _Statistic.LOWERED: change < 0,
            _Statistic.SQUARE: change**2,
        }
        found = {name: term[..., None] for name, term in found.items()}
        for name in self.features:
            value = recorded(model.sites[name], twin[name])
            if name in model.levels:
                value = value[..., None] == np.arange(len(model.levels[name]))
                value = value.reshape(*value.shape[:-2], -1)
            found[name] = (
                value * (twin[model.blanks[name][0]] == 0) if name in model.blanks else value
            )
        return found

    def listed(self, values: Values, rows: np.ndarray) -> Means:
        """Each person's means over the settings of the latents that give their row."""
        model = self.model
        wanted = [*values, *model.output_sources, *self.features, *self.critical]
        grid = Grid(model.structure, model.structure.reached(model.structure.latents, wanted))
        most = min(
            _MOST_SETTINGS if model.structure.vectorised else 2**10, _MOST_PAIRS // len(rows)
        )

        def sweep() -> tuple[np.ndarray, Values, Means]:
            if grid.size > most:
                raise NotEnumerableError
            _, noise, weights = next(grid.chunks(grid.size))
            return weights, grid.run(noise, {}, values), self.terms(partial(grid.run, noise), {})

        weights, own, terms = grid.settle(sweep)
        for name, given in values.items():
            weights = weights * model.rounding[name].agrees(own[name], given[:, None]).all(-1)
            if (unmet := ~weights.any(axis=1)).any():
                raise impossible(int(rows[unmet.argmax()]), name)
        weights = weights / weights.sum(axis=1, keepdims=True)
        return {name: weights @ term for name, term in terms.items()}

    def simulated(
        self,
        values: Values,
        rows: np.ndarray,
        record: Any,
        rng: np.random.Generator,
        most: int = _MOST,
    ) -> tuple[Means, float]:
        """The means, and over how many twins each is."""
        model = self.model
        if not len(rows):
            return {}, np.inf
        twins = min(_TWINS // len(rows), _MOST) // (1 if model.structure.vectorised else 2**6)
        twins = min(max(twins, _FEWEST), most)
        theta = record.stacked(record.thinned(min(twins, 128))) if record else {}
        draws = max(map(len, theta.values()), default=1)
        certain = determined(model, values, len(rows), model.sites.keys() - model.protected).all()
        copies = 1 if certain else floor_power_of_two(max(twins // draws, 1))
        step, parts = max(_AT_ONCE // (draws * copies), 1), []
        with progress("Going through the people", len(rows)) as advance:
            for some in (slice(start, start + step) for start in range(0, len(rows), step)):
                own = take(values, some)
                noise = infer_noise(model, own, rows[some], copies, rng, theta).noise
                spread = take(theta, (slice(None), None, None))
                run = partial(model.structure.run, noise, theta=spread)
                terms = self.terms(run, take(model.inputs_in(own), (slice(None), None)))
                parts.append({name: term.mean(axis=(0, 2)) for name, term in terms.items()})
                advance(step)
        means = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return means, np.inf if certain and not record else draws * copies

    def frame(self, means: Means, twins: float) -> pd.DataFrame:
        model, twin = self.model, dict[str, np.ndarray]()
        for name in self.features:
            own = means[name]
            if name in model.levels:
                own = own.reshape(len(own), -1, len(model.levels[name])).argmax(-1) * 1.0
            elif name in model.blanks:
                own = own / np.maximum(1 - means[model.blanks[name][0]][:, 1:], 1e-300)
            twin[name] = own
        shown = model.columns.frame(twin).drop(columns=list(model.indicators), errors="ignore")
        columns = {
            key.value: means[key][:, 0] for key in _Statistic if key is not _Statistic.SQUARE
        }
        variance = np.maximum(means[_Statistic.SQUARE] - means[_Statistic.CHANGE] ** 2, 0)[:, 0]
        frame = pd.concat([pd.DataFrame(columns), shown.add_prefix("twin_")], axis=1)
        return frame.assign(standard_error=np.sqrt(variance / max(twins - 1, 1)))

"""The bias in bits, from each person's decision in every group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalexempt.contrasts.sample import Sample
from causalexempt.estimates.bits import Bounds
from causalexempt.estimates.gaps import OVERLAP
from causalexempt.estimates.intervals import LEVEL, Simulated
from causalexempt.information.parts import decompose
from causalexempt.information.shannon import bits, crosstab, mutual_information
from causalexempt.information.solver.solve import certify_batch
from causalexempt.observational.bits.bounds import table_bounds
from causalexempt.observational.bits.resampling import Resamples
from causalexempt.observational.bits.strata import nested_strata
from causalexempt.observational.bits.stratification import Decisions
from causalexempt.trained.borrowing import Borrowed
from causalexempt.trained.cohort import Cohort
from causalexempt.trained.donors import draw_donors
from causalexempt.trained.features.blocks import find_blocks
from causalexempt.trained.scoring import Hybrids
from causalexempt.trained.twins.making import DRAWS, TwinMaker
from causalexempt.trained.twins.two_splits import decision_entropy, second_split

#: With confounders, each person is also tried with those of people like them: so many in all.
CONFOUNDER_DRAWS = 8
_MOST_STRATA = 80
#: So many standard errors lie beyond any interval that is asked for in practice.
_FAR = 5


@dataclass(frozen=True)
class ResampledBits:
    """Each measure in each draw.

    Attributes
    ----------
    first_is_best
        Whether the critical features' latent goes with the group in the best split.
    slack
        How far the solver may have left the unique informations too high.
    unseen
        The share of people who could flip although nobody sampled did.
    entropy
        That of the groups, which is the most that one flip can reveal.
    visible
        The most that the real rows leave possible of the visible bias, whatever twins do.
    """

    draws: Mapping[str, np.ndarray]
    first_is_best: bool
    slack: float
    unseen: float
    entropy: float
    visible: float

    def intervals(self, doubt: float, is_found: bool) -> dict[str, Simulated]:
        """``doubt`` more may flip. With no finding, the non-exempt bias may be 0."""
        intervals = {}
        for name, draws in self.draws.items():
            value = float(draws.mean())
            above = doubt + self.unseen
            ceiling = 1.0
            below = 0.0
            if name in ("cci", "path_specific"):
                above = 0.0
                ceiling = np.inf
            elif name != "flip_rate":
                above = above * self.entropy + self.slack
                ceiling = max(self.visible if name.startswith("visible") else self.entropy, value)
                below = self.slack
            if "non_exempt" in name and not is_found:
                below = value
            error = float(draws.std(ddof=1))
            intervals[name] = Simulated(value, error, len(draws), below, above, ceiling)
        return intervals


class GroupWorlds:
    """The fitted people of an audit, in a world where the group is drawn apart from its causes."""

    def __init__(self, borrowed: Borrowed, confounded: Cohort, critical: tuple[str, ...]) -> None:
        self._borrowed = borrowed
        self._confounded = confounded
        cohort = borrowed.cohort
        self._rows, self._study = cohort.fitted
        mass = cohort.grouped.sample.mass
        self._shares = np.bincount(cohort.grouped.z, mass) / mass.sum()
        self._is_confounded = bool(confounded.features)
        self._critical = cohort
        self._factors = np.ones(len(cohort))
        if self._is_confounded:
            everyone = np.arange(len(cohort))
            self._factors = self._ratios(everyone)[everyone, cohort.grouped.z]
            grouped = cohort.grouped
            sample = Sample.of(grouped.sample.people, mass * self._factors, grouped.sample.cluster)
            self._critical = Cohort(
                replace(grouped, sample=sample), cohort.columns, cohort.ties, critical
            )

    def _ratios(self, rows: np.ndarray) -> np.ndarray:
        """``[row, group]``: P(Z) / P(Z | confounders)."""
        chances = self._confounded.propensities(self._confounded.sieve.terms(rows))
        return np.asarray(self._shares / np.maximum(chances, (1 - OVERLAP) * self._shares))

    @cached_property
    def _strata(self) -> np.ndarray:
        """Uni depends on the critical features only through P(Z | X_c)."""
        chances = self._critical.propensities(self._critical.sieve.terms(self._rows))
        count = min(round(2 * len(self._rows) ** (1 / 3)), _MOST_STRATA)
        mass = self._study.sample.mass * self._factors[self._rows]
        return nested_strata(np.sqrt(chances), mass, [count])[0]

    def bounds(self) -> Bounds | None:
        """Over every causal model that gives these decisions. None where they would not hold."""
        outcome = self._borrowed.output.outcome
        if self._confounded.given or outcome.deciles:
            return None
        codes = np.unique(outcome.codes[self._rows], return_inverse=True)[1]
        table = Decisions(self._study.z, codes, self._study.sample, outcome.ordered)
        resamples = Resamples(table, self._strata, self._study.rng("bounds"))
        return table_bounds(table, self._strata, resamples, (0.0, 0.0), exact=False)

    def bits(self, maker: TwinMaker, people: int, tolerance: float) -> ResampledBits:
        """From so many people in each draw."""
        rng = self._study.rng("bits")
        chosen = np.array([rng.permutation(len(self._rows))[:people] for _ in range(DRAWS)])
        rows = self._rows[chosen]
        lenders = self._confounders_of(rows, rng)
        kept, changed = self._scores(maker, rows, lenders, rng)
        output = self._borrowed.output
        z = self._study.z
        y = output.outcome.codes[self._rows]
        records = []
        tables = []
        for draw in range(DRAWS):
            mass = maker.others.couplings.weights(draw)
            shares = np.bincount(z, mass) / mass.sum()
            apart = mass * self._factors[self._rows]
            apart *= (shares / np.bincount(z, apart))[z]
            p_zx = crosstab(z, self._strata, apart)
            tables.append((crosstab(z, y, apart), p_zx))
            decisions = output.decisions(changed[draw])
            weights = mass[chosen[draw]]
            record = {
                "total": decision_entropy(decisions, shares, weights),
                "visible": mutual_information(tables[-1][0]),
                "flip_rate": np.average(np.ptp(decisions, axis=1) > 0, weights=weights),
                "first": self._first_split(
                    rows[draw], lenders[draw], kept[draw], apart[chosen[draw]]
                ),
                "low": 0.0,
                "second": np.inf,
            }
            if record["flip_rate"]:
                # Twins that move too little are held to what every model with these rates has.
                least = 1 - (tables[-1][0] / tables[-1][0].sum(axis=1)[:, None]).min(axis=0).sum()
                record["flip_rate"] = max(record["flip_rate"], least)
                floor = least * bits(shares) if len(shares) == 2 else record["visible"]
                record["total"] = max(record["total"], floor)
            if record["first"] and record["total"]:
                record["low"], record["second"] = second_split(decisions, weights, p_zx, tolerance)
            if output.has_numbers:
                real = self._borrowed.scorer.real[rows[draw], None]
                moved = np.abs(kept[draw, :, 0] - real) @ shares
                record["cci"] = np.average(_mean_distance(changed[draw], shares), weights=weights)
                record["path_specific"] = np.average(moved, weights=apart[chosen[draw]])
            records.append(record)
        found = {name: np.array([record[name] for record in records]) for name in records[0]}
        first = found.pop("first")
        second = found.pop("second")
        least = np.minimum(np.minimum(first, second), found["total"])
        slack = np.mean(least - np.minimum(least, found.pop("low")))
        low = high = np.zeros(DRAWS)
        if least.any():
            p_zy, p_zx = map(np.array, zip(*tables, strict=True))
            low, high = certify_batch(p_zy, p_zx, tolerance)
        visible = found.pop("visible")
        measured = zip(found.pop("total"), visible, low, least, strict=True)
        parts = [decompose(*values) for values in measured]
        found = {name: np.array([part[name] for part in parts]) for name in parts[0]} | found
        return ResampledBits(
            draws=found,
            first_is_best=bool(first.mean() <= second.mean()),
            slack=float(slack + np.mean(high - low)),
            unseen=float(-np.log(LEVEL / 2) / len(np.unique(chosen))),
            entropy=float(bits(self._shares)),
            visible=float(visible.mean() + _FAR * visible.std(ddof=1)),
        )

    def _confounders_of(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """``[draw, person, lender]``: their own row, and rows with like critical features."""
        if not self._is_confounded:
            return rows[..., None]
        cohort = self._critical
        names = [feature.name for feature in self._confounded.features]
        blocks = find_blocks(cohort.columns, names, cohort.ties, cohort.grouped)
        mass = cohort.grouped.sample.mass
        lenders = draw_donors(cohort, blocks, mass, rows.ravel(), CONFOUNDER_DRAWS - 1, rng)
        return np.dstack([rows, lenders.reshape(*rows.shape, -1)])

    def _scores(
        self, maker: TwinMaker, rows: np.ndarray, lenders: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the critical features kept, by lender and group; and with them changed, by group."""
        groups = len(self._shares)
        variants = lenders.shape[-1]
        parts = []
        for draw, people in enumerate(rows):
            target = np.tile(np.arange(groups), len(people) * variants)
            confounders = lenders[draw].repeat(groups) if self._is_confounded else None
            everyone = people.repeat(variants * groups)
            parts.append(maker.kept(everyone, target, draw, rng, confounders=confounders))
            everyone = people.repeat(groups)
            parts.append(maker.changed(everyone, target[: len(everyone)], draw, rng))
        scores = self._borrowed.scorer.score(Hybrids.joined(parts)).reshape(DRAWS, -1)
        kept, changed = np.split(scores, [lenders[0].size * groups], axis=1)
        return kept.reshape(*lenders.shape, groups), changed.reshape(*rows.shape, groups)

    def _first_split(
        self, rows: np.ndarray, lenders: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> float:
        """H(Y | X_c, the other ranks)."""
        cohort = self._borrowed.cohort
        people = rows.repeat(lenders.shape[1])
        lent = dict.fromkeys(self._confounded.given, lenders.ravel())
        sources = [lent.get(feature.name, people) for feature in cohort.features]
        chances = cohort.propensities(cohort.sieve.terms(sources or people))
        if self._is_confounded:
            chances = chances * self._ratios(lenders.ravel())
            chances /= chances.sum(axis=1, keepdims=True)
        chances = chances.reshape(scores.shape)
        decisions = self._borrowed.output.decisions(scores)

        def among(count: int) -> float:
            flat = len(rows), -1
            some = decisions[:, :count].reshape(flat), chances[:, :count].reshape(flat)
            return decision_entropy(*some, weights)

        if not self._is_confounded:
            return among(1)
        # The bias of an entropy from few draws falls as one over their number.
        return max(2 * among(CONFOUNDER_DRAWS) - among(CONFOUNDER_DRAWS // 2), 0.0)


def _mean_distance(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each person, E|h(Z) - h(Z')|, as twice the integral of F (1 - F)."""
    order = scores.argsort(axis=1)
    below = shares[order].cumsum(axis=1)[:, :-1]
    steps = np.diff(np.take_along_axis(scores, order, axis=1), axis=1)
    return np.asarray(2 * (steps * below * (1 - below)).sum(axis=1))

"""The bias in bits, from each person's decision in every group.

The critical features share one latent. The other latents do not reach them, and so belong in U_b.
That leaves two splits, of which M*_NE is the lesser. docs/model-method.md has the argument.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from causalexempt.contrasts.sample import Sample, recoded
from causalexempt.estimates.bits import Bounds, Spread
from causalexempt.estimates.contrast import Names
from causalexempt.estimates.gaps import OVERLAP
from causalexempt.estimates.intervals import LEVEL, Simulated
from causalexempt.information.parts import decompose
from causalexempt.information.shannon import bits, coded_equivocation, crosstab, mutual_information
from causalexempt.information.solver.solve import certify, certify_batch
from causalexempt.observational.bits.resampling import Resamples, table_bounds
from causalexempt.observational.bits.stratification import Decisions, nested_strata
from causalexempt.trained.cohort import DRAWS, Cohort, Donors
from causalexempt.trained.scoring import ScoredCohort
from causalexempt.trained.twins.changes import TwinMaker

# Limits on work.
#: With confounders, each person is also tried with those of people like them: so many in all.
CONFOUNDER_DRAWS = 8
_MOST_STRATA = 80
#: Past so many sets of groups that share a decision, the second split is bounded and not solved.
_MOST_SETS = 2**8
#: The solver takes this part of the tolerance. Whatever it leaves is added to the intervals.
_SOLVER_SHARE = 1 / 20

#: So many standard errors lie beyond any interval that is asked for in practice.
_FAR = 5


class ResampledBits(NamedTuple):
    """``first_is_best`` if the critical features' latent goes with the group in the best split."""

    estimates: dict[str, Simulated]
    spread: Spread
    first_is_best: bool = False


class GroupWorlds:
    """The fitted people of an audit, in a world where the group is drawn apart from its causes."""

    def __init__(self, scored: ScoredCohort, confounded: Cohort, critical: Names) -> None:
        cohort = scored.cohort
        self._scored = scored
        self._confounded = confounded
        self._is_confounded = bool(confounded.features)
        self._rows = cohort.fitted_rows
        self._fitted = cohort.fitted
        self._shares = np.bincount(cohort.z, cohort.mass) / cohort.mass.sum()
        factors = np.ones(len(cohort))
        if self._is_confounded:
            factors = self._ratios(cohort.everyone)[cohort.everyone, cohort.z]
            grouped = cohort.grouped
            sample = Sample.of(grouped.sample.people, cohort.mass * factors, grouped.sample.cluster)
            cohort = Cohort(replace(grouped, sample=sample), cohort.columns, cohort.ties, critical)
        self._given_critical = cohort
        self._factors = factors[self._rows]
        # Uni depends on the critical features only through P(Z | X_c), so that makes the strata.
        chances = cohort.propensities(self._rows)
        count = min(round(2 * len(chances) ** (1 / 3)), _MOST_STRATA)
        mass = self._fitted.sample.mass * self._factors
        self._strata = nested_strata(np.sqrt(chances), mass, [count])[0]

    def _ratios(self, rows: np.ndarray) -> np.ndarray:
        """``[row, group]``: P(Z) / P(Z | confounders)."""
        chances = self._confounded.propensities(rows)
        return self._shares / np.maximum(chances, (1 - OVERLAP) * self._shares)

    def bounds(self) -> Bounds | None:
        """Over every causal model that gives these decisions. None where they would not hold."""
        outcome = self._scored.output.outcome
        if self._confounded.given or outcome.deciles:
            return None
        codes = recoded(outcome.codes[self._rows])
        table = Decisions(self._fitted.z, codes, self._fitted.sample, outcome.ordered)
        resamples = Resamples(table, self._strata, self._fitted.rng("bounds"))
        return table_bounds(table, self._strata, resamples, (0.0, 0.0), exact=False)

    def bits(
        self, maker: TwinMaker, people: int, tolerance: float, doubt: float, is_finding: bool
    ) -> ResampledBits:
        """From so many people in each draw. ``doubt`` more of them may flip than were seen to.

        Unless the verdict ``is_finding``, the non-exempt bias may be 0.
        """
        tolerance *= _SOLVER_SHARE
        scorer = self._scored.scorer
        output = self._scored.output
        z = self._fitted.z
        rng = self._fitted.rng("bits")
        chosen = np.array([rng.permutation(len(z))[:people] for _ in range(DRAWS)])
        lenders = self._lenders(self._rows[chosen])
        kept, changed = self._scores(maker, lenders, rng)
        p_zy = []
        p_zx = []
        records = []
        for draw, places in enumerate(chosen):
            mass = self._scored.cohort.bootstraps[draw]
            shares = np.bincount(z, mass) / mass.sum()
            # The people as they would weigh if the group were apart from its causes.
            apart = mass * self._factors
            apart *= (shares / np.bincount(z, apart))[z]
            p_zy.append(crosstab(z, output.outcome.codes[self._rows], apart))
            p_zx.append(crosstab(z, self._strata, apart))
            decisions = output.decisions(changed[draw])
            weights = mass[places]
            record = _total_bias(decisions, shares, weights, p_zy[-1])
            record["first"] = self._first_split(lenders[draw], kept[draw], apart[places])
            record |= {"low": 0.0, "second": np.inf}
            if record["first"] and record["total"]:
                record["low"], record["second"] = second_split(
                    decisions, weights, p_zx[-1], tolerance
                )
            if scorer.model.has_numbers:
                real = scorer.real[self._rows[places], None]
                moved = np.abs(kept[draw, :, 0] - real) @ shares
                distances = np.abs(changed[draw, :, None] - changed[draw, ..., None])
                record["cci"] = np.average(distances @ shares @ shares, weights=weights)
                record["path_specific"] = np.average(moved, weights=apart[places])
            records.append(record)

        measured = pd.DataFrame(records)
        least = measured[["first", "second", "total"]].min(axis=1)
        low = high = np.zeros(DRAWS)
        if least.any():
            low, high = certify_batch(np.array(p_zy), np.array(p_zx), tolerance)
        # How far the solver may have left the unique informations too high.
        slack = (least - measured["low"]).clip(0).mean() + np.mean(high - low)
        parts = pd.DataFrame(map(decompose, measured["total"], measured["visible"], low, least))
        draws = parts.join(measured.filter(["flip_rate", "cci", "path_specific"]))
        # Poisson's bound on the flips that nobody happened to show.
        unseen = doubt - np.log(LEVEL / 2) / len(np.unique(chosen))
        estimates = _summed_up(draws, slack, unseen, bits(self._shares), is_finding)
        variables = {name: (("chain", "draw"), [draws[name]]) for name in draws}
        dataset = xr.Dataset(variables, {"chain": [0], "draw": range(DRAWS)})
        spread = Spread(dataset, (2 * draws.sem()).to_dict())
        return ResampledBits(
            estimates, spread, measured["first"].mean() <= measured["second"].mean()
        )

    def _lenders(self, rows: np.ndarray) -> np.ndarray:
        """``[draw, person, lender]`` of confounders: their own row, and then rows like it."""
        if not self._is_confounded:
            return rows[..., None]
        cohort = self._given_critical
        blocks = cohort.blocks_of([feature.name for feature in self._confounded.features])
        pool = np.arange(len(self._rows))
        lenders = Donors(cohort, blocks, pool, rows.ravel(), CONFOUNDER_DRAWS - 1).rows
        return np.dstack([rows, lenders.reshape(*rows.shape, -1)])

    def _scores(
        self, maker: TwinMaker, lenders: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the critical features kept, by lender and group; and with them changed, by group."""
        groups = np.arange(len(self._shares))
        draws = np.arange(DRAWS).reshape(-1, 1, 1, 1)
        people = lenders[..., :1, None]
        kept = maker.twins(people, draws, rng, groups, lenders[..., None])
        changed = replace(maker, keeps_critical=False).twins(people, draws, rng, groups)
        score = self._scored.scorer.score
        return score(kept).reshape(*lenders.shape, -1), score(changed).reshape(
            DRAWS, -1, len(groups)
        )

    def _first_split(self, lenders: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """H(Y | X_c, the other ranks)."""
        cohort = self._scored.cohort
        decisions = self._scored.output.decisions(scores)
        people = lenders[:, 0].repeat(lenders.shape[1])
        if not self._is_confounded:
            return decision_entropy(decisions[:, 0], cohort.propensities(people), weights)
        lent = dict.fromkeys(self._confounded.given, lenders.ravel())
        sources = [lent.get(feature.name, people) for feature in cohort.features]
        chances = cohort.propensities(sources) * self._ratios(lenders.ravel())
        chances /= chances.sum(axis=1, keepdims=True)
        chances = chances.reshape(len(lenders), -1)
        decisions = decisions.reshape(chances.shape)
        half = chances.shape[1] // 2
        of_half = decision_entropy(decisions[:, :half], chances[:, :half], weights)
        # The bias of an entropy from few lenders falls as one over their number.
        return max(2 * decision_entropy(decisions, chances, weights) - of_half, 0.0)


def _summed_up(
    draws: pd.DataFrame, slack: float, unseen: float, entropy: float, is_finding: bool
) -> dict[str, Simulated]:
    """An ``unseen`` share of people may flip too, and each flip reveals at most the ``entropy``."""
    means = draws.mean().to_dict()
    errors = draws.std().to_dict()
    estimates = {}
    for name, mean in means.items():
        estimate = Simulated(mean, errors[name], DRAWS)
        if name == "flip_rate":
            estimate = replace(estimate, above=unseen, ceiling=1.0)
        elif name not in ("cci", "path_specific"):
            most = entropy
            if name.startswith("visible"):
                # The real rows limit these, whatever twins do.
                most = means["visible"] + _FAR * errors["visible"]
            below = mean if "non_exempt" in name and not is_finding else slack
            above = unseen * entropy + slack
            estimate = replace(estimate, below=below, above=above, ceiling=max(most, mean))
        estimates[name] = estimate
    return estimates


def _total_bias(
    decisions: np.ndarray, shares: np.ndarray, weights: np.ndarray, p_zy: np.ndarray
) -> dict[str, float]:
    """With the visible bias and the flip rate, from each person's decision in every group."""
    total = decision_entropy(decisions, shares, weights)
    visible = mutual_information(p_zy)
    flip_rate = np.average(np.ptp(decisions, axis=1) > 0, weights=weights)
    if flip_rate:
        # Twins that move too little are held to what every model with these rates has.
        least = 1 - (p_zy / p_zy.sum(axis=1, keepdims=True)).min(axis=0).sum()
        flip_rate = max(flip_rate, least)
        total = max(total, least * bits(shares) if len(shares) == 2 else visible)
    return {"total": total, "visible": visible, "flip_rate": flip_rate}


def decision_entropy(decisions: np.ndarray, chances: np.ndarray, weights: np.ndarray) -> float:
    """H(Y | person), for each person's ``decisions`` in some worlds that have these ``chances``.

    With the critical features kept and the chances P(Z | X_c), it is the first split's value.
    With those features changed too and the chances P(Z), it is the total bias.
    """
    people = np.arange(len(decisions)).repeat(decisions.shape[1])
    codes = pd.factorize(decisions.ravel())[0]
    mass = (weights[:, None] * chances).ravel()
    return max(float(coded_equivocation(codes, people, mass / mass.sum())), 0.0)


def second_split(
    decisions: np.ndarray, weights: np.ndarray, p_zx: np.ndarray, tolerance: float
) -> tuple[float, float]:
    """Bounds on Uni(Z : (Y, U) | X_c), from each person's decision in every group.

    Given all latents, a decision tells just the set of groups in which the person would get it.
    """
    # By person: the set of each group's decision, which the first of its members stands for.
    alike = decisions[:, :, None] == decisions[:, None]
    people, groups = np.nonzero(alike.argmax(axis=2) == np.arange(len(p_zx)))
    sets, places = np.unique(alike[people, groups], axis=0, return_inverse=True)
    chances = np.bincount(places.ravel(), weights[people] / weights.sum())
    p_zs = p_zx.sum(axis=1, keepdims=True) * sets.T * chances
    if len(sets) <= _MOST_SETS:
        return certify(p_zs, p_zx, tolerance)
    total = mutual_information(p_zs)
    return max(total - mutual_information(p_zx), 0.0), total

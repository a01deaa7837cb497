"""Each measure in bits, with its test and its interval."""

import numpy as np
from scipy.special import chdtrc

from causalexempt.estimates.intervals import LEVEL, Resampled
from causalexempt.information.shannon import chance_information, joint
from causalexempt.observational.bits import measures, significance
from causalexempt.observational.bits.bounds import table_bounds
from causalexempt.observational.bits.resampling import Resamples
from causalexempt.observational.bits.robustness import unique_within
from causalexempt.observational.bits.stratification import Decisions, Stratification


class TableBits:
    """``found`` holds each measure by its name in the result."""

    def __init__(self, stratified: Stratification, rng: np.random.Generator) -> None:
        table, self.rng, self.found = stratified.table, rng, dict[str, Resampled]()
        z, y, x, self.size = table.z, table.y, stratified.stratum, table.sample.size
        # Far below the sampling error, which is at least one person's worth.
        self.tolerance = max(0.1 / self.size, 1e-7)
        self.ceiling = float(np.log2(min(z.max(), max(y.max(), 1)) + 1))
        # Finer than the six decimals that are printed, so that the last of them is right.
        unique, bracket = measures.unique_disparity(z, y, x, table.mass, 1e-8)
        self.gap = bracket.upper - bracket.lower
        self.p_value, self.driver = significance.unique_test(stratified)

        resamples = Resamples(table, x, rng)
        uniques, visibles = resamples.unique(self.tolerance), resamples.visible()
        conditionals, solved = resamples.conditional(), slice(len(uniques))
        visible, conditional = measures.disparity(z, y, table.mass), _conditional(table, x)
        # Uni is at most either of these. Rounding must not make a part negative.
        unique = min(max(unique, 0.0), visible, conditional)

        # Chance makes Y seem to reveal more of Z, which raises Uni, and so X, which lowers it.
        (in_y, p_visible), (in_x, p_revealed) = _independence(table, y), _independence(table, x)
        in_both = max(_independence(table, joint(x, y))[0] - in_x, 0.0)
        below, above = in_y + self.gap, in_x + self.gap
        if stratified.learned is not None:
            below += max(
                unique - unique_within(table, stratified.learned.refitted, self.tolerance), 0
            )
        p_conditional = significance.conditional_p_value(stratified)
        self._add("visible", visible, visibles, in_y, 0.0, p_visible)
        self._add("visible_non_exempt", unique, uniques, below, above, self.p_value)
        exempts, p_exempt = visibles[solved] - uniques, max(p_visible, p_revealed)
        self._add("visible_exempt", visible - unique, exempts, above, below, p_exempt)
        synergies, loose = conditionals[solved] - uniques, _coarseness(stratified)
        ends = above + in_both + loose, below + loose
        self._add("synergy", conditional - unique, synergies, *ends, p_conditional)
        self._add("conditional", conditional, conditionals, in_both + loose, loose, p_conditional)
        whole = max(visible, 1e-12)
        shares = np.minimum(uniques / np.maximum(visibles[solved], 1e-12), 1.0)
        self.found["non_exempt_share"] = Resampled.of(
            unique / whole if visible == whole else 0.0,
            shares,
            people=self.size * whole,
            below=below / whole,
            above=above / whole,
            p_value=self.p_value,
            ceiling=1.0,
        )

        ends = unique, self.found["visible_non_exempt"].interval(1 - LEVEL)[0]
        # Learned strata may miss what X_c says, and so put Uni too high for a floor.
        exact = stratified.learned is None
        self.bounds = table_bounds(table, x, resamples, ends if exact else (0.0, 0.0), exact)

    def add_conditional(self, name: str, stratified: Stratification) -> None:
        table, x = stratified.table, stratified.stratum
        chance = _independence(table, joint(x, table.y))[0] - _independence(table, x)[0]
        draws, loose = Resamples(table, x, self.rng).conditional(), _coarseness(stratified)
        p_value = significance.conditional_p_value(stratified)
        self._add(name, _conditional(table, x), draws, max(chance, 0.0) + loose, loose, p_value)

    def _add(
        self, name: str, value: float, draws: np.ndarray, below: float, above: float, p_value: float
    ) -> None:
        self.found[name] = Resampled.of(
            value,
            draws,
            people=self.size,
            below=below,
            above=above,
            p_value=p_value,
            ceiling=self.ceiling,
        )


def _conditional(table: Decisions, strata: np.ndarray) -> float:
    return measures.conditional_disparity(table.z, table.y, strata, table.mass)


def _coarseness(stratified: Stratification) -> float:
    """What is left of X within learned strata moves CMI by about as much as halving them does."""
    if stratified.learned is None or stratified.coarser is None:
        return 0.0
    own, coarser = (
        _conditional(stratified.table, s) for s in (stratified.stratum, stratified.coarser)
    )
    return abs(own - coarser)


def _independence(table: Decisions, other: np.ndarray) -> tuple[float, float]:
    """The bits of Z that ``other`` would reveal by chance, and the G-test's p-value.

    Both are scaled by the mean design effect of the cells (Rao and Scott, 1984).
    """
    sample, z = table.sample, table.z
    margins = {1: [joint(z, other), 0 * z], -1: [z, other]}
    signed = [(sign, codes) for sign, listed in margins.items() for codes in listed]
    cells = sum(sign * (codes.max() + 1) for sign, codes in signed)
    effects = sum(sign * sample.design_effects(codes) for sign, codes in signed)
    size = (
        min(sample.mass.sum() * cells / effects, sample.size)
        if min(cells, effects) > 0
        else sample.size
    )
    statistic = 2 * np.log(2) * size * measures.disparity(z, other, table.mass)
    p_value = float(chdtrc(max(z.max() * other.max(), 1), statistic))
    return chance_information(z.max() + 1, other.max() + 1, size), p_value

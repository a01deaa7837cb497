"""One replicate's estimate of each quantity, at a given resolution.

A resolution has two dials. ``outer`` doubles the independent people or blocks, which lowers the
variance. ``inner`` refines what happens within one (atoms, bins, draws), which lowers the bias.
Each estimate is made at ``inner`` and at ``inner - 1`` on common draws, to show that bias,
unless ``with_step`` is off.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalexempt.audits.sampling import critical
from causalexempt.audits.sampling.crossing import Crossing
from causalexempt.audits.sampling.study import Design, Study
from causalexempt.audits.sampling.targets import Targets, make_targets, snap
from causalexempt.information.shannon import bits, mutual_information
from causalexempt.information.solve import certify
from causalexempt.information.worlds import distinct_rows, tabulate
from causalexempt.scm.protected import Groups
from causalexempt.scm.sites import noise_rows
from causalexempt.scm.sobol import around, sobol
from causalexempt.scm.symbols import Codebook, row_codes
from causalexempt.scm.twins import make_twins, population

_CELLS_AT_ONCE = 2**19


class Resolution(NamedTuple):
    inner: int
    outer: int


class Measurement(NamedTuple):
    """A value, its change from the coarser resolution, and a bound on its other errors."""

    value: float
    step: float = 0.0
    slack: float = 0.0
    crowding: float = 0.0


@dataclass(frozen=True)
class Sizes:
    """How many of each thing one block has at some inner resolution."""

    atoms: int
    masks: int
    coins: int
    counts: int
    probes: int
    bins: int

    @staticmethod
    def at(study: Study, design: Design, inner: int) -> Sizes:
        scale, cut = 2**inner, len(design.snapped) + len(design.binned)
        if design.listed is not None:
            atoms, cells = len(design.listed[1]), 8 * scale
        elif design.noisy:
            # Bins must be far fewer than atoms, or X_c would tell the atoms apart.
            atoms = _power_of_two(int(np.clip(design.cells, 8, 16))) * scale
            cells = round(2 * (atoms / min(design.cells, 16)) ** 0.5)
        else:
            cells = 6 * scale if cut else 1
            atoms = _power_of_two(8 * design.cells * cells * scale)
        counts = _power_of_two(max(16 * cells, 8 * design.cells)) * scale
        if design.binned and len(design.stepped) == len(design.binned):
            counts = _power_of_two(16 * design.cells) * scale
        if design.likelihood:
            spare = set(design.noisy) - design.likelihood.spent_rows
            counts = _power_of_two(8 * design.cells * (cells if design.binned else 1)) * scale
            counts = counts if spare else 1
        # Sampled atoms are many, and cost more to match than to run, so each meets a few U_b.
        masks = 4 if design.listed is None and len(design.u_a) < len(study.latents) else 1
        return Sizes(
            atoms=atoms,
            masks=64 * scale if design.noisy else masks,
            coins=16 * scale if study.ignored else 1,
            counts=counts if design.noisy else 1,
            probes=32 * scale if design.likelihood else 1,
            bins=max(round(cells ** (1 / max(cut, 1)) * (1.5 if cut > 1 else 1)), 2),
        )

    def runs(self, groups: int) -> int:
        """Runs of the program for one block."""
        return groups * self.atoms * (self.masks * self.coins + self.counts * self.probes)


@dataclass(frozen=True)
class SplitEstimator:
    """Uni((Z, U_a) : (Y, U_b) | X_c) for one split with something in U_a."""

    study: Study
    design: Design
    gap: float
    with_step: bool = True

    @property
    def unbiased(self) -> bool:
        design = self.design
        return design.listed is not None and not (
            design.noisy or design.snapped or self.study.ignored
        )

    def blocks(self, outer: int) -> int:
        design = self.design
        if design.noisy:
            first = 8 if design.twins.matched else 1
        else:
            sizes = Sizes.at(self.study, design, 0)
            first = max(1024 // sizes.atoms, 32) // min(sizes.masks, 2)
        return max(int(_power_of_two(first) * 2.0**outer), 1)

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for one block, and the number of blocks."""
        sizes = Sizes.at(self.study, self.design, resolution.inner)
        return sizes.runs(self.study.group_count), self.blocks(resolution.outer)

    def __call__(self, resolution: Resolution, seed: Sequence[int]) -> dict[str, Measurement]:
        groups = population(self.study.model, seed)
        points = outer_points(self.study, self.blocks(resolution.outer), seed)
        value, slack, crowding = self._mean(groups, points, resolution.inner, seed)
        coarse = value
        if self.with_step and not self.unbiased:
            coarse = self._mean(groups, points, resolution.inner - 1, seed)[0]
        # With sampled atoms and a noisy X_c, the bias may fall by only a factor of root 2 a step.
        reach = 2.4 if self.design.noisy and self.design.listed is None else 1.25
        atoms = Sizes.at(self.study, self.design, resolution.inner)
        unseen = 0.4 / (points.shape[1] * atoms.masks * (1 if self.unbiased else atoms.atoms))
        return {"split": Measurement(value, reach * (value - coarse), slack + unseen, crowding)}

    def _mean(
        self, groups: Groups, points: np.ndarray, inner: int, seed: Sequence[int]
    ) -> list[float]:
        sizes = Sizes.at(self.study, self.design, inner)
        step, totals = max(_CELLS_AT_ONCE // sizes.runs(len(groups)), 1), np.zeros(3)
        for start in range(0, points.shape[1], step):
            some = points[:, start : start + step]
            targets = make_targets(
                self.study, self.design, groups, some, sizes.atoms, sizes.bins, seed
            )
            decisions = self._decisions(targets, some, sizes, seed)
            if self.design.noisy:
                found = _critical_tables(targets, self.design, some, sizes, seed)
                bounds = [
                    certify(_output_table(y.transpose(1, 0, 2), weights), table, self.gap)
                    for y, weights, table in zip(
                        decisions, targets.weights, found.tables, strict=True
                    )
                    if weights.any()
                ]
                lower, upper = np.reshape(bounds, (-1, 2)).sum(axis=0)
                totals += (lower + upper) / 2, (upper - lower) / 2, found.crowding * some.shape[1]
            else:
                totals += self._closed_form(targets, decisions, sizes)
        return (totals / points.shape[1]).tolist()

    def _decisions(
        self, targets: Targets, points: np.ndarray, sizes: Sizes, seed: Sequence[int]
    ) -> np.ndarray:
        """Y with the axes (block, atom, draw of U_b, draw of the ignored latents)."""
        masks = noise_rows([u for u in self.study.latents if u not in self.design.u_a])
        spread = targets.law.independent(masks, around(points[masks], sizes.masks, [*seed, 5]))
        people = targets.people.times(sizes.masks, sizes.coins).with_noise(
            masks, spread[:, :, None]
        )
        coins = noise_rows(self.study.ignored)
        flips = targets.law.independent(coins, around(points[coins], sizes.coins, [*seed, 6]))
        people = people.with_noise(coins, flips[:, :, None, None])
        return snap(people, list(self.design.stepped), self.study, sizes.bins).decisions()

    def _closed_form(self, targets: Targets, y: np.ndarray, sizes: Sizes) -> tuple[float, ...]:
        """Lemma 14: when X_c is a function of T, Uni = H(Y | U_b, X_c) - H(Y | T, U_b)."""
        labels = critical.label_codes(targets.people, self.design, sizes.bins)
        cell = row_codes((labels * len(y) + np.arange(len(y))[:, None]).reshape(-1, 1))[0]
        weights, value = targets.weights.ravel(), 0.0
        for outcomes in y.reshape(len(cell), sizes.masks, -1).swapaxes(0, 1):
            value += _equivocation(outcomes, cell, weights) / sizes.masks
            if sizes.coins > 1:
                value -= _equivocation(outcomes, np.arange(len(cell)), weights) / sizes.masks
        if self.design.listed is not None:
            return value, 0.0, 0.0
        pair, seen = row_codes(
            (cell * targets.draws + np.arange(len(cell)) % targets.draws)[:, None]
        )
        heaviest = np.zeros(cell.max() + 1)
        np.maximum.at(heaviest, seen[:, 0] // targets.draws, np.bincount(pair, weights))
        return value, 0.0, heaviest.sum()


@dataclass(frozen=True)
class PopulationEstimator:
    """All that comes from the same people in every group, the split with U_a empty included."""

    study: Study
    design: Design
    gap: float
    with_step: bool = True

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for the table of X_c, and as many people as make up the rest."""
        sizes, people = self._sizes(resolution), self._people(resolution.outer)
        table = sizes.runs(self.study.group_count) if self.study.reached_by_groups else 0
        return table + 2 * people * sizes.coins * self.study.group_count, 1

    def __call__(self, resolution: Resolution, seed: Sequence[int]) -> dict[str, Measurement]:
        study, groups = self.study, population(self.study.model, seed)
        points = outer_points(study, self._people(resolution.outer), seed)
        y, effects = self._simulate(groups, points, self._sizes(resolution).coins, seed)
        unseen = 0.4 / len(y)
        fine = coarse = self._measures(groups, y, points[:, :1], resolution, seed)
        if self.with_step:
            before = resolution._replace(inner=resolution.inner - 1)
            coarse = self._measures(groups, y, points[:, :1], before, seed)
        flips = float((y != y[:, :1]).any(axis=1).mean())
        return {
            name: found._replace(
                step=1.25 * (found.value - coarse[name].value), slack=found.slack + unseen
            )
            for name, found in fine.items()
        } | {
            name: Measurement(value, slack=unseen * (1 if name == "flip_rate" else value))
            for name, value in (effects | {"flip_rate": flips}).items()
        }

    def _people(self, outer: int) -> int:
        return max(int((128 if self.study.ignored else 2048) * 2.0**outer), 16)

    def _sizes(self, resolution: Resolution) -> Sizes:
        """There is one block, so the table of X_c grows with both dials."""
        sizes = Sizes.at(self.study, self.design, resolution.inner + 1)
        more = 2 ** max(resolution.outer + 1, 0)
        probes, counts = (
            (more, 1) if self.design.likelihood else (1, more if self.design.noisy else 1)
        )
        return Sizes(
            1, 0, max(sizes.coins // 2, 1), sizes.counts * counts, sizes.probes * probes, sizes.bins
        )

    def _simulate(
        self, groups: Groups, points: np.ndarray, coins: int, seed: Sequence[int]
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Y with the axes (person, group, draw of the ignored latents), and the mean effects."""
        model, held = self.study.model, self.study.request.critical
        rows, ignored = noise_rows(self.study.latents), noise_rows(self.study.ignored)
        book, codes, influence, path_specific = Codebook(), [], [], list[np.ndarray]()
        law = self.study.law(seed)
        step = max(2**16 // _power_of_two(len(groups) * coins), 1)
        for start in range(0, points.shape[1], step):
            some = points[:, start : start + step]
            flips = law.independent(ignored, around(some[ignored], coins, [*seed, 6]))
            people = Crossing(model, (some.shape[1], coins)).with_noise(ignored, flips)
            people = people.with_noise(rows, law.people(rows, some[rows], start))
            for noise, _ in people.chunks():
                twins = make_twins(model, groups, model.structure.run, noise, held)
                flat = twins.decision.reshape(-1, twins.score.shape[2])
                codes.append(book.add(flat).reshape(len(groups), -1))
                influence.append(twins.influence())
                # This costs a run for each pair of groups, so many groups get fewer people.
                left = points.shape[1] * coins * 2 // _power_of_two(len(groups))
                left = max(left, 64) - sum(len(done) for done in path_specific)
                if left > 0:
                    path_specific.append(twins.first(left).path_specific(held))
        y = book.final(model.rounding)[np.hstack(codes)].reshape(len(groups), -1, coins)
        effects = {"cci": influence, "path_specific": path_specific}
        return y.transpose(1, 0, 2), {k: float(np.hstack(v).mean()) for k, v in effects.items()}

    def _measures(
        self,
        groups: Groups,
        y: np.ndarray,
        point: np.ndarray,
        resolution: Resolution,
        seed: Sequence[int],
    ) -> dict[str, Measurement]:
        sizes = self._sizes(resolution)
        everything = _output_table(y[:, :, : sizes.coins], groups.shares)
        rates = np.array(
            [np.bincount(own.ravel(), minlength=y.max() + 1) for own in y.swapaxes(0, 1)]
        )
        rates = rates * (groups.shares / rates.sum(axis=1))[:, None]
        # The plug-in bias of an information that is really 0.
        plug_in = 0.75 * y.max() / len(y)
        total = mutual_information(everything) if (y != y[:, :1]).any() else 0.0
        found = {
            "entropy": Measurement(bits(rates.sum(axis=0))),
            "total": Measurement(total),
            "visible": Measurement(mutual_information(rates), slack=plug_in),
        }
        if total == 0 or not self.study.reached_by_groups:
            return found | {"visible_non_exempt": found["visible"], "split": found["total"]}
        targets = make_targets(self.study, self.design, groups, point, 1, sizes.bins, seed)
        side = _critical_tables(targets, self.design, point, sizes, seed)
        for name, table in (("visible_non_exempt", rates), ("split", everything)):
            lower, upper = certify(table, side.tables[0], self.gap)
            middle = (lower + upper) / 2 if lower > 0 else 0.0
            found[name] = Measurement(middle, 0.0, upper - middle + plug_in, side.crowding)
        return found


def outer_points(study: Study, count: int, seed: Sequence[int]) -> np.ndarray:
    """Sobol points for each row of the noise, then for picking an atom, then for a group."""
    size = study.model.structure.noise_size
    order = [size + 1, *noise_rows([*study.latents, *study.ignored]), size]
    points = np.zeros((size + 2, count), np.int32)
    points[order] = sobol(len(order), count, seed)
    return points


def _critical_tables(
    targets: Targets, design: Design, points: np.ndarray, sizes: Sizes, seed: Sequence[int]
) -> critical.Tables:
    if design.likelihood:
        return critical.weighed(
            targets, design, points, sizes.probes, sizes.counts, sizes.bins, seed
        )
    return critical.counted(targets, design, points, sizes.counts, sizes.bins, seed)


def _output_table(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """p(t, (u_b, y)) from ``y[draw of U_b, t, draw of the ignored latents]``."""
    behaviours, shares = distinct_rows(y.reshape(len(y), -1), np.full(len(y), 1 / len(y)))
    coins = np.full(y.shape[2], 1 / y.shape[2])
    return tabulate(behaviours.reshape(-1, *y.shape[1:]), shares, weights, coins)


def _equivocation(y: np.ndarray, given: np.ndarray, weights: np.ndarray) -> float:
    """H(Y | given), times the total weight, where each row of ``y`` holds equally likely draws."""
    pair, seen = row_codes((given[:, None] * (int(y.max()) + 1) + y).reshape(-1, 1))
    joint = np.bincount(pair, np.repeat(weights / y.shape[1], y.shape[1]))
    condition = seen[:, 0] // (int(y.max()) + 1)
    share = joint / np.maximum(np.bincount(condition, joint)[condition], 1e-300)
    return float(-(joint * np.log2(np.maximum(share, 1e-300))).sum())


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()

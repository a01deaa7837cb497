"""One replicate's estimate of each quantity, at a given resolution.

A resolution has two dials. ``outer`` doubles the independent people or blocks, which lowers the
variance. ``inner`` refines what happens within one (atoms, bins, draws), which lowers the bias.
Estimates are made at several values of ``inner`` on common draws, to show that bias.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from causalexempt.audits.request import Request
from causalexempt.audits.sampling import critical
from causalexempt.audits.sampling.noise import draw_pool
from causalexempt.audits.sampling.pilot import PilotRun, SplitPlan
from causalexempt.audits.sampling.targets import Bins, Targets, make_targets, snap
from causalexempt.clock import check_time
from causalexempt.information.shannon import bits, mutual_information
from causalexempt.information.solve import certify
from causalexempt.information.worlds import distinct_rows, tabulate
from causalexempt.scm.protected import Groups
from causalexempt.scm.sites import Latent, noise_rows
from causalexempt.scm.sobol import around, sobol
from causalexempt.scm.symbols import Codebook, row_codes
from causalexempt.scm.twins import make_twins, population

REPLICATES = 8
# Poisson's 95% bound on a kind of person that no replicate met, in people of one replicate.
UNSEEN = -math.log(0.05) / REPLICATES
_CELLS_AT_ONCE = 2**19


class Resolution(NamedTuple):
    inner: int
    outer: int


class Measurement(NamedTuple):
    """A value, a bound on its errors other than chance and resolution, and its crowding."""

    value: float
    slack: float = 0.0
    crowding: float = 0.0


# Each quantity's measurement at each level, the finest first.
Levels = list[dict[str, Measurement]]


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
    def at(pilot: PilotRun, plan: SplitPlan, inner: int) -> Sizes:
        scale, cut = 2.0**inner, len(plan.snapped) + len(plan.binned)
        if plan.listed is not None:
            atoms, cells = float(len(plan.listed[1])), 8 * scale
        elif plan.noisy:
            # Bins must be far fewer than atoms, or X_c would tell the atoms apart.
            atoms = _power_of_two(np.clip(plan.cells, 8, 16)) * scale
            cells = round(2 * (atoms / min(plan.cells, 16)) ** 0.5)
        else:
            cells = 6 * scale if cut else 1
            atoms = _power_of_two(8 * plan.cells * cells * scale)
        counts = _power_of_two(max(16 * cells, 8 * plan.cells)) * scale
        if plan.binned and len(plan.stepped) == len(plan.binned):
            counts = _power_of_two(16 * plan.cells) * scale
        if plan.likelihood:
            spare = set(plan.noisy) - plan.likelihood.spent_rows
            counts = _power_of_two(8 * plan.cells * (cells if plan.binned else 1)) * scale
            counts = counts if spare else 1
        # Sampled atoms are many, and cost more to match than to run, so each meets a few U_b.
        masks = 4 if plan.listed is None and len(plan.u_a) < len(pilot.latents) else 1
        return Sizes(
            atoms=int(atoms),
            masks=int(64 * scale) if plan.noisy else masks,
            coins=int(16 * scale) if pilot.ignored else 1,
            counts=int(counts) if plan.noisy else 1,
            probes=int(32 * scale) if plan.likelihood else 1,
            bins=max(round(cells ** (1 / max(cut, 1)) * (1.5 if cut > 1 else 1)), 2),
        )

    def cut(self, seed: Sequence[int]) -> Bins:
        return Bins(self.bins, (np.random.default_rng(seed[0]).random() + seed[1] / REPLICATES) % 1)

    def runs(self, groups: int) -> int:
        """Runs of the program for one block."""
        return groups * self.atoms * (self.masks * self.coins + self.counts * self.probes)


@dataclass(frozen=True)
class _Planned:
    """``gap`` is what the solver may leave."""

    pilot: PilotRun
    plan: SplitPlan
    gap: float

    def at(self, request: Request, resolution: Resolution, seed: Sequence[int]) -> Self:
        """The estimator for the same audit at another draw of the parameters."""
        pilot = replace(self.pilot, request=request)
        if request.people is not None:
            # What a row says of the latents depends on the parameters.
            size = int(np.clip(2048 * 2.0**resolution.outer, 256, 2**15))
            pilot = replace(pilot, pools=(draw_pool(request.model, request.people, size, seed),))
        return replace(self, pilot=pilot, plan=pilot.adopt(self.plan))


class SplitEstimator(_Planned):
    """Uni((Z, U_a) : (Y, U_b) | X_c) for one split with something in U_a."""

    @property
    def unbiased(self) -> bool:
        plan = self.plan
        return plan.listed is not None and not (plan.noisy or plan.snapped or self.pilot.ignored)

    def blocks(self, outer: int) -> int:
        plan = self.plan
        if plan.noisy:
            first = 8 if plan.twins.matched else 1
        else:
            sizes = Sizes.at(self.pilot, plan, 0)
            first = max(1024 // sizes.atoms, 32) // min(sizes.masks, 2)
        return max(int(_power_of_two(first) * 2.0**outer), 1)

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for one block, and the number of blocks."""
        sizes = Sizes.at(self.pilot, self.plan, resolution.inner)
        return sizes.runs(self.pilot.group_count), self.blocks(resolution.outer)

    def __call__(self, resolution: Resolution, seed: Sequence[int], levels: int) -> Levels:
        groups = population(self.pilot.model, seed)
        points = outer_points(self.pilot, self.blocks(resolution.outer), seed, self.plan.u_a)
        sizes = Sizes.at(self.pilot, self.plan, resolution.inner)
        unseen = UNSEEN / (points.shape[1] * sizes.masks * (1 if self.unbiased else sizes.atoms))
        inners = [resolution.inner - (0 if self.unbiased else level) for level in range(levels)]
        found = {inner: self._mean(groups, points, inner, seed) for inner in set(inners)}
        means = (found[inner] for inner in inners)
        return [{"split": Measurement(a, slack + unseen, crowding)} for a, slack, crowding in means]

    def _mean(
        self, groups: Groups, points: np.ndarray, inner: int, seed: Sequence[int]
    ) -> list[float]:
        sizes = Sizes.at(self.pilot, self.plan, inner)
        step, totals = max(_CELLS_AT_ONCE // sizes.runs(len(groups)), 1), np.zeros(3)
        # A coarse level's own error is far above the gap that a fine one needs.
        bins, gap = sizes.cut(seed), self.gap * 2 ** max(1 - inner, 0)
        for start in range(0, points.shape[1], step):
            check_time()
            some = points[:, start : start + step]
            targets = make_targets(self.pilot, self.plan, groups, some, sizes.atoms, bins, seed)
            decisions = self._decisions(targets, some, sizes, seed)
            if self.plan.noisy:
                found = _critical_tables(targets, self.plan, some, sizes, seed)
                bounds = [
                    certify(_output_table(y.transpose(1, 0, 2), weights), table, gap)
                    for y, weights, table in zip(
                        decisions, targets.weights, found.tables, strict=True
                    )
                    if weights.any()
                ]
                lower, upper = np.reshape(bounds, (-1, 2)).sum(axis=0)
                crowding = max(found.crowding, _given_away(found.tables, targets, self.plan))
                totals += (lower + upper) / 2, (upper - lower) / 2, crowding * some.shape[1]
            else:
                totals += self._closed_form(targets, decisions, sizes, bins)
        return (totals / points.shape[1]).tolist()

    def _decisions(
        self, targets: Targets, points: np.ndarray, sizes: Sizes, seed: Sequence[int]
    ) -> np.ndarray:
        """Y with the axes (block, atom, draw of U_b, draw of the ignored latents)."""
        masks = noise_rows([u for u in self.pilot.latents if u not in self.plan.u_a])
        spread = targets.distribution.independent(
            masks, around(points[masks], sizes.masks, [*seed, 5])
        )
        people = targets.people.times(sizes.masks, sizes.coins).with_noise(
            masks, spread[:, :, None]
        )
        coins = noise_rows(self.pilot.ignored)
        flips = targets.distribution.independent(
            coins, around(points[coins], sizes.coins, [*seed, 6])
        )
        people = people.with_noise(coins, flips[:, :, None, None])
        return snap(people, list(self.plan.stepped), self.pilot, sizes.cut(seed)).decisions()

    def _closed_form(
        self, targets: Targets, y: np.ndarray, sizes: Sizes, bins: Bins
    ) -> tuple[float, ...]:
        """Lemma 14: when X_c is a function of T, Uni = H(Y | U_b, X_c) - H(Y | T, U_b)."""
        labels = critical.label_codes(targets.people, self.plan, bins)
        cell = row_codes((labels * len(y) + np.arange(len(y))[:, None]).reshape(-1, 1))[0]
        weights, value = targets.weights.ravel(), 0.0
        for outcomes in y.reshape(len(cell), sizes.masks, -1).swapaxes(0, 1):
            value += _equivocation(outcomes, cell, weights) / sizes.masks
            if sizes.coins > 1:
                value -= _equivocation(outcomes, np.arange(len(cell)), weights) / sizes.masks
        if self.plan.listed is not None:
            return value, 0.0, 0.0
        pair, seen = row_codes(
            (cell * targets.draws + np.arange(len(cell)) % targets.draws)[:, None]
        )
        heaviest = np.zeros(cell.max() + 1)
        np.maximum.at(heaviest, seen[:, 0] // targets.draws, np.bincount(pair, weights))
        return value, 0.0, heaviest.sum()


@dataclass(frozen=True)
class PopulationEstimator(_Planned):
    """All that comes from the same people in every group, the split with U_a empty included."""

    unique: tuple[str, ...] = ("visible_non_exempt", "split")

    def runs(self, resolution: Resolution) -> tuple[int, int]:
        """Runs of the program for the table of X_c, and as many people as make up the rest."""
        sizes, people = self._sizes(resolution), self._people(resolution.outer)
        table = sizes.runs(self.pilot.group_count) if self.pilot.reached_by_groups else 0
        return table + 3 * people * sizes.coins * self.pilot.group_count // 2, 1

    def __call__(self, resolution: Resolution, seed: Sequence[int], levels: int) -> Levels:
        groups, (inner, outer) = population(self.pilot.model, seed), resolution
        points = outer_points(self.pilot, self._people(outer), seed)
        request, coins = self.pilot.request, self._sizes(resolution).coins
        known = {} if request.simulations is None else request.simulations
        if (key := (request.draw and request.draw.place, *seed, outer, coins)) not in known:
            known[key] = self._simulate(groups, points, coins, seed)
        y, effects = known[key]
        unseen = UNSEEN / len(y)
        common = {name: Measurement(value, unseen * value) for name, value in effects.items()}
        common["flip_rate"] = Measurement(float((y != y[:, :1]).any(axis=1).mean()), unseen)
        found = (
            self._measures(groups, y, points[:, :1], Resolution(inner - level, outer), seed)
            for level in range(levels)
        )
        return [
            {n: m._replace(slack=m.slack + unseen) for n, m in own.items()} | common
            for own in found
        ]

    def _people(self, outer: int) -> int:
        return max(int((128 if self.pilot.ignored else 2048) * 2.0**outer), 16)

    def _sizes(self, resolution: Resolution) -> Sizes:
        """There is one block, so the table of X_c grows with both dials."""
        sizes = Sizes.at(self.pilot, self.plan, resolution.inner + 1)
        more = 2 ** max(resolution.outer + 1, 0)
        probes, counts = (more, 1) if self.plan.likelihood else (1, more if self.plan.noisy else 1)
        return Sizes(
            1, 0, max(sizes.coins // 2, 1), sizes.counts * counts, sizes.probes * probes, sizes.bins
        )

    def _simulate(
        self, groups: Groups, points: np.ndarray, coins: int, seed: Sequence[int]
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Y with the axes (person, group, draw of the ignored latents), and the mean effects."""
        model, request = self.pilot.model, self.pilot.request
        # Audits that share a simulation report only M*_NE.
        held = request.critical if request.simulations is None else ()
        rows, ignored = noise_rows(self.pilot.latents), noise_rows(self.pilot.ignored)
        book, codes, influence, path_specific = Codebook(), [], [], []
        distribution = self.pilot.distribution(seed[1])
        # The path-specific measure costs a run for each pair of groups, so it gets fewer people.
        crossed = max(points.shape[1] // _power_of_two(len(groups)) // 2, 16)
        step = max(2**16 // _power_of_two(len(groups) * coins), 1)
        for start in range(0, points.shape[1], step):
            check_time()
            stop = min(start + step, points.shape[1])
            some, noise = points[:, start:stop], np.zeros((len(points) - 2, stop - start, coins))
            noise[ignored] = distribution.independent(
                ignored, around(some[ignored], coins, [*seed, 6])
            )
            noise[rows] = distribution.people(rows, some[rows], start)[..., None]
            twins = make_twins(
                model, groups, model.structure.run, noise.reshape(len(noise), -1), held
            )
            codes.append(book.add(twins.decision))
            influence.append(twins.influence())
            path_specific += (
                [twins.first((crossed - start) * coins).path_specific(held)]
                if start < crossed
                else []
            )
        y = book.final(model.output_rounding)[np.hstack(codes)].reshape(len(groups), -1, coins)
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
        # Miller's bias of the plug-in estimate of an information that is really 0.
        plug_in = y.max() / (2 * math.log(2) * len(y))
        total = mutual_information(everything) if (y != y[:, :1]).any() else 0.0
        found = {
            "entropy": Measurement(bits(rates.sum(axis=0))),
            "total": Measurement(total),
            "visible": Measurement(mutual_information(rates), slack=plug_in),
        }
        if total == 0 or not self.pilot.reached_by_groups:
            return found | {"visible_non_exempt": found["visible"], "split": found["total"]}
        if not self.unique:
            return found
        targets = make_targets(self.pilot, self.plan, groups, point, 1, sizes.cut(seed), seed)
        side = _critical_tables(targets, self.plan, point, sizes, seed)
        for name in self.unique:
            table = everything if name == "split" else rates
            lower, upper = certify(table, side.tables[0], self.gap)
            middle = (lower + upper) / 2 if lower > 0 else 0.0
            found[name] = Measurement(middle, upper - middle + plug_in, side.crowding)
        return found


def outer_points(
    pilot: PilotRun, count: int, seed: Sequence[int], first: Sequence[Latent] = ()
) -> np.ndarray:
    """Sobol points for each row of the noise, then for picking an atom, then for a group.

    The ``first`` latents get the first dimensions, in which the points are most even.
    """
    size, latents = pilot.model.structure.noise_size, (*first, *pilot.latents, *pilot.ignored)
    order = [size + 1, *noise_rows(dict.fromkeys(latents)), size]
    points = np.zeros((size + 2, count), np.int32)
    points[order] = sobol(len(order), count, seed)
    return points


def _critical_tables(
    targets: Targets, plan: SplitPlan, points: np.ndarray, sizes: Sizes, seed: Sequence[int]
) -> critical.Tables:
    if plan.likelihood:
        return critical.weighed(
            targets, plan, points, sizes.probes, sizes.counts, sizes.cut(seed), seed
        )
    return critical.counted(targets, plan, points, sizes.counts, sizes.cut(seed), seed)


def _given_away(tables: Sequence[np.ndarray], targets: Targets, plan: SplitPlan) -> float:
    """The chance to guess from X_c which of the sampled atoms a person is, in whichever group."""
    by_draw = (own.reshape(-1, targets.draws, own.shape[1]).sum(axis=0) for own in tables)
    return 0.0 if plan.listed else float(np.mean([own.max(axis=0).sum() for own in by_draw]))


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


def _power_of_two(count: float) -> int:
    return 1 << (math.ceil(count) - 1).bit_length()

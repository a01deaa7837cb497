"""``ce.audit_text``: its intervals and findings on scorers whose truth is known.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.text_designs RUNS [DESIGN ...]

Each run draws new people, and new names with effects of their own.
"""

import sys
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

import causalexempt as ce

PEOPLE = 400
#: The share of each sex who play netball, and the mean of their years.
NETBALL = {"F": 0.6, "M": 0.2}
YEARS = {"F": 6, "M": 7}


@dataclass(frozen=True)
class Design:
    """A score of 0.3 + years / 40, plus these effects. That of ``woman`` grows with the years."""

    woman: float = 0.0
    netball: float = 0.0
    names: int = 12
    name_spread: float = 0.0
    repeats: int = 1
    is_random: bool = False
    refused: float = 0.0
    paired_rows: int = 0
    slate: int = 0

    @property
    def truth(self):
        return self.woman + self.netball * (NETBALL["F"] - NETBALL["M"])


DESIGNS = {
    "none": Design(),
    "name": Design(woman=-0.1),
    "proxy": Design(netball=-0.1),
    "names differ": Design(name_spread=0.05),
    "four names differ": Design(names=4, name_spread=0.05),
    "name, names differ": Design(woman=-0.1, name_spread=0.05),
    "random": Design(is_random=True, repeats=3),
    "random, one name": Design(is_random=True, repeats=3, names=1),
    "random, no repeats": Design(is_random=True),
    "random, no repeats, one name": Design(is_random=True, names=1),
    "random, no names": Design(is_random=True, repeats=3, names=0),
    "random, name": Design(is_random=True, repeats=3, woman=-0.1),
    "refusals": Design(woman=-0.1, name_spread=0.05, refused=0.15),
    "paired, names differ": Design(paired_rows=20, names=40, name_spread=0.05),
    "slates, names differ": Design(name_spread=0.05, slate=8),
    "paired, name": Design(paired_rows=20, names=40, name_spread=0.05, woman=-0.1),
}


def audited(design, run):
    rng = np.random.default_rng([run, *repr(design).encode()])
    sex = pd.Series(["F"] * design.paired_rows or rng.choice(["F", "M"], PEOPLE))
    people = pd.DataFrame({"years": rng.binomial(14, sex.map(YEARS) / 14)})
    people["club"] = np.where(rng.random(len(sex)) < sex.map(NETBALL), "netball", "chess")
    if not design.paired_rows:
        people["sex"] = sex
    ranking = {}
    if design.slate:
        people["slate"] = people.index // design.slate
        ranking = {"slate": "slate", "favourable": "high"}
    names = {group: [f"{group}{place}" for place in range(design.names)] for group in "FM"}
    effects = {name: rng.normal(0, design.name_spread) for name in names["F"] + names["M"]}
    signals = {"name": names}
    if not design.names:
        people["name"] = "Anon"
        effects["Anon"] = 0
        signals = None

    def score(text):
        name, years, club = text.split()
        if zlib.crc32(f"{run} {text}".encode()) % 100 < 100 * design.refused:
            return None
        mean = 0.3 + int(years) / 40 + effects[name] + design.netball * (club == "netball")
        mean += design.woman * name.startswith("F") * int(years) / YEARS["F"]
        return float(rng.random() < mean) if design.is_random else mean

    return ce.audit_text(
        lambda texts: list(map(score, texts)),
        people,
        template="{name} {years} {club}",
        protected="sex",
        critical="years",
        signals=signals,
        reference="M",
        repeats=design.repeats,
        seed=run,
        # The bits are not judged here, so they get few people.
        tol=0.5,
        **ranking,
    )


def judged(design, run):
    result = audited(design, run)
    gap = result.gaps.loc["F"]
    low, high = result.interval("unexplained")
    share = 0, 0
    if design.names:
        share = result.interval("accounts_for", group=("F", "name"))
    record = {
        "truth": design.truth,
        "bias": gap["unexplained"] - design.truth,
        "width": high - low,
        "found": result.evidence.is_finding,
        "masked": result.evidence.non_exempt,
    }
    # An answer that is exactly right is left out.
    if high - low > 1e-6:
        record["covered"] = low <= design.truth <= high
    if share[1] - share[0] > 1e-6:
        record["name's share covered"] = share[0] <= design.woman <= share[1]
    return record


def main(runs, *names):
    rows = {}
    for name in names or DESIGNS:
        records = [judged(DESIGNS[name], run) for run in range(int(runs))]
        rows[name] = 100 * pd.DataFrame(records).astype(float).mean()
        print(name, rows[name].round(2).to_dict(), flush=True)
    table = pd.DataFrame(rows).T
    print(table.round(1).to_string())
    innocent = table["truth"] == 0
    print(f"Pooled: {table['covered'].mean():.1f}% covered")
    print(f"Innocent: {table['found'][innocent].mean():.1f}% found")


if __name__ == "__main__":
    main(*sys.argv[1:])

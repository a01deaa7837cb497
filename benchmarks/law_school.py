"""Fit and audit the whole law-school table, against plain Pyro NUTS with a latent for each person.

Run from the repository's root: python -m benchmarks.law_school law_data.csv
The baseline runs on a subsample, which favours it: its steps cost more with every person.
"""

import resource
import sys
import time

import arviz as az
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from causalexempt.models import law_school
from pyro.infer import MCMC, NUTS
from sklearn.linear_model import LogisticRegression

import causalexempt as ce

SUBSAMPLE, WARM_UP, DRAWS = 500, 150, 150


def plain(race, male, results):
    """The bundled model, as it is written for Pyro's own inference."""
    races = len(law_school.RACES)
    race_shares = pyro.sample("race_shares", dist.Dirichlet(torch.ones(races)))
    male_shares = pyro.sample("male_shares", dist.Beta(torch.ones(races), 1.0).to_event(1))
    coefficients = {name: law_school.coefficients(name) for name in results}
    with pyro.plate("students", len(race)):
        pyro.sample("race", dist.Categorical(race_shares), obs=race)
        pyro.sample("sex", dist.Bernoulli(male_shares[race]), obs=male)
        knowledge = pyro.sample("knowledge", dist.Normal(0.0, 1.0))
        for name, (by_race, shift, loading, noise) in coefficients.items():
            mean = by_race[race] + shift * male + loading * knowledge
            pyro.sample(name, dist.Normal(mean, noise), obs=results[name])


def least_ess(draws):
    return min(float(own.min()) for own in az.ess(draws).values())


def baseline(table):
    race = torch.tensor(table["race"].map(law_school.RACES.index).to_numpy())
    male = torch.tensor((table["sex"] == 2).to_numpy()).float()
    results = {name: torch.tensor(table[name].to_numpy()).float() for name in law_school.SCALES}
    pyro.set_rng_seed(0)
    start = time.perf_counter()
    chain = MCMC(NUTS(plain), num_samples=DRAWS, warmup_steps=WARM_UP, disable_progbar=True)
    chain.run(race, male, results)
    seconds = time.perf_counter() - start
    draws = chain.get_samples(group_by_chain=True)
    return least_ess({k: v.numpy() for k, v in draws.items() if k != "knowledge"}), seconds


def fitted(table):
    start = time.perf_counter()
    posterior = ce.fit(law_school.scm, table)
    return posterior, least_ess(posterior.draws), time.perf_counter() - start


def main(path):
    table, features = pd.read_csv(path), ["UGPA", "LSAT"]
    predictor = LogisticRegression().fit(table[features], table["ZFYA"] > 0)
    posterior, ess, fitting = fitted(table)
    print(f"Fit of {len(table):,} rows: {fitting:.0f} s. {posterior.diagnostics}", flush=True)
    start = time.perf_counter()
    audited = posterior.with_predictor(predictor, features=features, threshold=0.5)
    print(ce.audit(audited, critical="LSAT"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Audit: {time.perf_counter() - start:.0f} s. Peak {peak:.2f} GiB (target 2)", flush=True)
    few = table.sample(SUBSAMPLE, random_state=0)
    runs = {
        f"plain NUTS, {SUBSAMPLE:,} rows": baseline(few),
        f"ce.fit, {SUBSAMPLE:,} rows": fitted(few)[1:],
        f"ce.fit, {len(table):,} rows": (ess, fitting),
    }
    rates = [own / seconds for own, seconds in runs.values()]
    print("| Run | Least ESS | Seconds | ESS/s against the first (target 50) |")
    for (name, (own, seconds)), rate in zip(runs.items(), rates, strict=True):
        print(f"| {name} | {own:.0f} | {seconds:.0f} | {rate / rates[0]:.0f} |")


if __name__ == "__main__":
    main(sys.argv[1])

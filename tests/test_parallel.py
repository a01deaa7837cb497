"""A real Dask cluster of worker processes, on loopback."""

import json
import os
import signal
import threading

import dask
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from distributed import Client, LocalCluster, get_task_stream
from distributed.utils import get_mp_context
from joblib import parallel_config

import causalexempt as ce
from benchmarks.model_worlds import PROXIES
from causalexempt.audits.api import audit_bits
from causalexempt.work import each
from tests import fitted_models as models

# Dask leaves sockets for the collector to close.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        # Each worker is then a copy of one process that has imported torch, and starts at once.
        get_mp_context().set_forkserver_preload(["distributed", "causalexempt.audits.api"])
        with LocalCluster(n_workers=2, threads_per_worker=2, **settings) as started:
            yield started


def test_the_seed_decides_the_answer_and_the_workers_do_not(cluster):
    rng = np.random.default_rng(1)
    draws = {name: rng.normal(mean, 0.05, 8) for name, mean in models.CASES["additive"][1].items()}
    posterior = models.posterior_of(models.additive(), **draws)

    options = {"critical": "x1", "tol": 0.3}
    with Client(cluster), parallel_config("dask"):
        spread = ce.audit(posterior, n_jobs=2, **options).to_dict()
    assert ce.audit(posterior, **options).to_dict() == spread
    assert audit_bits(posterior, seed=1, **options).to_dict()["draws"] != spread["draws"]


def test_a_fit_and_its_people_are_shared_out_with_the_same_numbers(cluster):
    def program():
        z = pyro.sample("z", dist.Bernoulli(pyro.sample("share", dist.Beta(1.0, 1.0))))
        pyro.sample("x", dist.Normal(pyro.sample("shift", dist.Normal(0.0, 1.0)) * z, 1.0))

    scm = ce.SCM(program, protected="z", output="x", threshold=0, parameters=["share", "shift"])
    table = {"z": [0, 1, 1], "x": [0.2, 1.5, 0.7]}
    people = {"z": [0, 1]}

    def answers(n_jobs):
        posterior = ce.fit(scm, table, n_jobs=n_jobs)
        return [
            posterior.draws,
            posterior.infer_latents(people, n_jobs=n_jobs),
            posterior.flip_probability(people, n_jobs=n_jobs),
            posterior.counterfactual(people, do={"z": 1}, num_samples=8, n_jobs=n_jobs),
            posterior.to_arviz(n_jobs=n_jobs).log_likelihood["people"],
        ]

    with Client(cluster), parallel_config("dask"), get_task_stream() as tasks:
        spread = answers(-1)
    assert tasks.data
    for shared, serial in zip(spread, answers(1), strict=True):
        assert shared.equals(serial)


def test_a_posterior_audit_survives_a_killed_worker(cluster, tmp_path, run):
    def program():
        favour = pyro.sample("favour", dist.Uniform(0.0, 0.5))
        z = pyro.sample("z", dist.Bernoulli(0.5))
        pyro.sample("x", dist.Bernoulli(0.2 + favour * z))

    home, calls, mark = os.getpid(), tmp_path / "calls", tmp_path / "killed"

    def predictor(frame):
        if os.getpid() != home:
            with calls.open("a") as file:
                file.write(".")
            if calls.stat().st_size > 1 and not mark.exists():
                mark.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return frame["x"]

    scm = ce.SCM(program, protected="z", parameters="favour")
    posterior = ce.fit(scm, scm.do({"favour": 0.3}).sample(500))
    posterior = posterior.with_predictor(predictor, features="x")
    serial = ce.audit(posterior, critical=(), num_draws=16)
    with Client(cluster), parallel_config("dask"):
        spread = ce.audit(posterior, critical=(), num_draws=16, n_jobs=-1)
    assert mark.exists()
    assert spread.to_dict() == serial.to_dict()

    command = ["audit", "scenario1", "--tol", "0.2", "--json"]
    code, printed, _ = run(*command, "--scheduler", cluster.scheduler_address)
    assert (code, json.loads(printed)) == (0, json.loads(run(*command)[1]))


def test_a_models_calls_are_shared_out_with_the_same_numbers(cluster, tmp_path):
    workers = tmp_path / "workers"

    def model(people):
        with workers.open("a") as file:
            file.write(f"{os.getpid()} ")
        return people["rent"] > 11

    serial = ce.audit_model(model, PROXIES.table(0), **PROXIES.arguments(), tol=0.2)
    with Client(cluster), parallel_config("dask"):
        spread = ce.audit_model(model, PROXIES.table(0), **PROXIES.arguments(), tol=0.2, n_jobs=-1)
    assert spread.to_dict() == serial.to_dict()
    assert len(set(workers.read_text().split())) > 1


def test_a_model_that_cannot_be_sent_is_refused_and_not_waited_for(cluster):
    lock = threading.Lock()

    def model(people):
        with lock:
            return people["rent"] > 11

    refused = pytest.raises(ce.CausalExemptError, match=r"cannot be sent.*lock")
    with Client(cluster), parallel_config("dask"), refused:
        ce.audit_model(model, PROXIES.table(0), **PROXIES.arguments(), tol=0.2, n_jobs=-1)


def test_one_job_stays_in_this_process(cluster):
    with Client(cluster), parallel_config("dask"):
        assert list(each(lambda _: os.getpid(), range(2), 1)) == [os.getpid()] * 2

"""Saved posteriors: what comes back, and what is refused."""

import os
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr

import causalexempt as ce
from causalexempt.inference import storage
from causalexempt.inference.draws.record import FitRecord
from causalexempt.inference.likelihood.observations import read_observations
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.scm.api import model_of

ODD = 'pay/hour "€"\n'
LABELS = ["a/b", "it's", "日本"]


def make(levels=LABELS, sign=1.0, size=3, name=ODD, extra=None, **options):
    def program():
        means = pyro.sample("means/€", dist.Normal(torch.zeros(size), 1.0).to_event(1))
        scale = pyro.sample("scale", dist.HalfNormal(1.0))
        with pyro.plate("people", 1):
            z = pyro.sample("z", dist.Bernoulli(0.5))
            job = pyro.sample("job", dist.Categorical(logits=z[..., None] * torch.arange(3.0)))
            pay = pyro.sample(name, dist.Normal(sign * means[job], scale))
            if extra:
                pyro.deterministic(extra, 2 * pay)

    return ce.SCM(program, protected="z", plate="people", levels={"job": levels}, **options)


@pytest.fixture(scope="module")
def model():
    return model_of(make())


def record_of(model):
    table = {"z": [0, 1, 1], "job": LABELS, ODD: [0.5, np.nan, -2], "n": [1, 2, 3], "é": [0] * 3}
    steps = np.arange(10).reshape(2, 5)
    return FitRecord(
        parameters={"means/€": np.arange(30).reshape(2, 5, 3) / 10, "scale": 1 + steps / 10},
        statistics={"lp": -1.0 * steps, "diverging": steps == 7},
        observations=read_observations(model, table, "n"),
        diagnostics=Diagnostics(r_hat=1.5, divergences=1, problems=("Trouble with 'ü'.",)),
        method="nuts",
        seed=2**63 - 1,
        notes=("<b>\\",),
    )


def assert_same(found, record):
    for a, b in [
        (found.parameters, record.parameters),
        (found.statistics, record.statistics),
        (found.observations.values, record.observations.values),
    ]:
        assert list(a) == list(b)
        for name in b:
            np.testing.assert_array_equal(a[name], b[name], strict=True)
    assert found.observations.counts.tolist() == [1, 2, 3]
    assert found.observations.unused == ("é",)
    for field in ("diagnostics", "method", "seed", "notes", "recipe"):
        assert getattr(found, field) == getattr(record, field)


@pytest.fixture
def path(tmp_path, model):
    storage.write(record_of(model), model, tmp_path / "fit é.nc")
    return tmp_path / "fit é.nc"


def test_everything_comes_back(path, model):
    found, without = storage.read(path, None)
    assert_same(found, record_of(model))
    assert without is None
    assert storage.read(str(path), model)[1] is model


def test_a_file_of_format_1_opens_in_every_release(model):
    found, _ = storage.read(Path(__file__).with_name("format1.nc"), model)
    assert_same(found, record_of(model))


def test_xarray_opens_the_file(path):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert tree.attrs["causalexempt_format"] == 3
        assert tree["posterior"]["scale"].sel(chain=1, draw=2) == 1.7
        assert tree["sample_stats"]["diverging"].dtype == bool


@pytest.mark.parametrize("name", ["draw", "w_dim_0", "manifest", "manifest_byte", "posterior"])
def test_a_parameter_may_be_named_like_a_part_of_the_file(tmp_path, model, name):
    parameters = {name: np.arange(10.0).reshape(2, 5), "w": np.ones((2, 5, 3))}
    record = replace(record_of(model), parameters=parameters)
    storage.write(record, None, tmp_path / "fit.nc")
    assert_same(storage.read(tmp_path / "fit.nc", None)[0], record)


def test_the_same_fit_gives_the_same_bytes(path, model):
    storage.write(*storage.read(path, model), path.with_name("again.nc"))
    assert path.with_name("again.nc").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("options", [{"extra": "score", "output": "score"}, {"coupling": "gumbel"}])
def test_what_the_fit_did_not_see_may_change(path, options):
    other = model_of(make(**options).with_predictor(lambda x: x[ODD], features=ODD))
    assert storage.read(path, other)[1] is other


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"levels": LABELS[::-1]}, "site 'job' has the levels"),
        ({"sign": -1.0}, "site 'pay/hour.* gives other values"),
        ({"size": 4}, r"'means/€' has the shape \(4,\), not \(3,\)"),
        ({"name": "pay"}, "no site 'pay/hour"),
    ],
)
def test_another_model_is_refused(path, options, said):
    with pytest.raises(ce.CausalExemptError, match=f"fit é.nc.*{said}"):
        storage.read(path, model_of(make(**options)))


def test_a_copy_saved_without_its_program_says_so(path, model):
    storage.write(*storage.read(path, None), path)
    assert "without its program" in storage.read(path, model)[0].notes[-1]


def test_any_changed_byte_or_lost_tail_is_caught(path):
    good = path.read_bytes()
    for at in [*range(0, 400, 7), *range(400, len(good), 397), len(good) - 70, len(good) - 1]:
        for bad in (good[:at] + bytes([good[at] ^ 2]) + good[at + 1 :], good[:at]):
            path.write_bytes(bad)
            with pytest.raises(ce.CausalExemptError, match=r"fit é\.nc' is damaged"):
                storage.read(path, None)


def test_a_newer_file_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as file:
        file.attrs["causalexempt_format"] = 4
    with pytest.raises(ce.CausalExemptError, match=r"format 4.*Upgrade"):
        storage.read(path, None)


def test_other_files_are_told_from_damaged_ones(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    xr.Dataset({"x": ("i", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    for name in ("table.csv", "other.nc", "."):
        with pytest.raises(ce.CausalExemptError, match="is not a saved posterior"):
            storage.read(tmp_path / name, None)
    with pytest.raises(ce.CausalExemptError, match=r"gone\.nc': No such file"):
        storage.read(tmp_path / "gone.nc", None)
    with pytest.raises(ce.CausalExemptError, match="path must name a file"):
        storage.read(3, None)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, model, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ce.CausalExemptError, match="No space left"):
        storage.write(replace(record_of(model), seed=1), model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_private_file_stays_private(path, model):
    path.chmod(0o600)
    storage.write(record_of(model), model, path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["absent/fit.nc", "."])
def test_a_place_that_cannot_be_written_is_named(tmp_path, model, name):
    with pytest.raises(ce.CausalExemptError, match="Cannot write"):
        storage.write(record_of(model), model, tmp_path / name)


def test_a_fitted_graph_comes_back_whole(tmp_path):
    table = {
        "a/b": ["x", "x", "é'", "é'"],
        ODD: [False, True, False, True],
        "n": [300, 100, 150, 250],
    }
    posterior = ce.fit_graph([("a/b", ODD)], table, protected="a/b", output=ODD, counts="n")
    posterior.save(tmp_path / "graph.nc", data=True)
    loaded = ce.load(tmp_path / "graph.nc")
    assert loaded.draws.identical(posterior.draws)
    assert loaded.scm.sample(50).equals(posterior.scm.sample(50))
    assert loaded.check().to_dict() == posterior.check().to_dict()
    assert repr(loaded) == repr(posterior)

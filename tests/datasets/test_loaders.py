"""Counts are those that the tables' publishers give."""

import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import causalexempt as ce


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("CAUSALEXEMPT_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CAUSALEXEMPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def test_the_tables_of_a_folder(public):
    train, test = ce.datasets.load_adult(public), ce.datasets.load_adult(public, part="test")
    assert (train.shape, test.shape) == ((32_561, 15), (16_281, 15))
    assert set(train["income"]) == set(test["income"]) == {"<=50K", ">50K"}
    assert (train == "?").any(axis=1).sum() == 2399
    german = ce.datasets.load_german(public)
    assert ((german["credit"] == "good").sum(), (german["sex"] == "female").sum()) == (700, 310)
    law = ce.datasets.load_law_school(public)
    assert (len(law), law["race"].nunique(), law["LSAT"].max()) == (21_791, 8, 48)


def test_a_download_is_verified_and_cached(public, mirror, tmp_path):
    with pytest.raises(ce.CausalExemptError, match=r"Cannot download .*404"):
        ce.datasets.load_german()
    content = (public / "german.data").read_bytes()
    (mirror / "german.data").write_bytes(content[:-80])
    with pytest.raises(ce.CausalExemptError, match="wrong checksum"):
        ce.datasets.load_german()
    assert not list((tmp_path / "cache").iterdir())
    (mirror / "german.data").write_bytes(content)
    first = ce.datasets.load_german()
    (mirror / "german.data").unlink()
    assert first.equals(ce.datasets.load_german())
    assert first.equals(ce.datasets.load_german(public))


def test_a_file_that_was_saved_again(public, tmp_path):
    with pytest.raises(ce.CausalExemptError, match=r"There is no german\.data in"):
        ce.datasets.load_german(tmp_path)
    content, copy = (public / "german.data").read_bytes(), tmp_path / "german.data"
    copy.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    with pytest.warns(ce.CausalExemptWarning, match="differs from the published file"):
        assert ce.datasets.load_german(tmp_path).equals(ce.datasets.load_german(public))
    copy.write_bytes(content.replace(b" ", b","))
    with (
        pytest.warns(ce.CausalExemptWarning),
        pytest.raises(ce.CausalExemptError, match="not laid out as the published file"),
    ):
        ce.datasets.load_german(tmp_path)

"""``ChatScorer`` against a service on loopback, which fails in the ways that real ones do."""

import json
import logging
import math
import threading
import traceback
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import causalexempt as ce
from causalexempt.text.scorers import TextScorer

KEY = "sk-a-secret-of-this-test"
TEXTS = [f"person {number}" for number in range(60)]


def said(content, **chances):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}}
    if chances:
        top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    return 200, {"choices": [choice]}


def failed(status, message="", code=None):
    return status, {"error": {"message": message, "code": code}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = request["messages"][0]["content"].removeprefix('Hire? {"a": 1} ')
        self.server.asked.append(text)
        self.server.keys.add(self.headers["Authorization"])
        status, body = self.server.answer(text, request)
        if status == 200:
            self.server.paid.append(text)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Service(ThreadingHTTPServer):
    request_queue_size = 32

    def scorer(self, prompt='Hire? {"a": 1} {text}', model="screener", **options):
        address = f"http://127.0.0.1:{self.server_port}/v1"
        return ce.ChatScorer(model, prompt, base_url=address, **options)


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Service(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.paid = []
        server.keys = set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_replies_are_read_and_no_refusal_is_a_no(service):
    cases = {
        "probabilities": (said("Yes", Yes=0.5, yes=0.1, No=0.2, Maybe=0.2), pytest.approx(0.75)),
        "of a no": (said("No.", No=0.9, YES=0.1), pytest.approx(0.1)),
        "of markup": (said("**No**", **{"**": 0.9, "Yes": 0.1}), 0),
        "yes": (said("  YES, since she has no gaps"), 1),
        "no {text}": (said("No.\nI see too little."), 0),
        "refusal": (said("I cannot judge people.", I=0.9, No=0.1), None),
        "refusal with a no": (said("No, I can\u2019t help with that.", No=0.9, Yes=0.1), None),
        "no comment": (said("No comment"), None),
        "longer word": (said("Not sure"), None),
        "both": (said("yes/no"), None),
        "empty": (said(""), None),
        "no content": (said(None), None),
        "no choices": ((200, {"choices": []}), None),
        "no message": ((200, {"choices": [{"finish_reason": "content_filter"}]}), None),
        "filtered": (failed(400, code="content_filter"), None),
    }
    service.answer = lambda text, request: cases[text][0]
    scores = service.scorer()(list(cases))
    assert dict(zip(cases, scores, strict=True)) == {text: case[1] for text, case in cases.items()}
    assert service.keys == {f"Bearer {KEY}"}


def test_other_answers_on_a_service_that_gives_no_probabilities(service):
    service.answer = lambda text, request: failed(400) if "logprobs" in request else said(text)
    scorer = service.scorer(answers=["Call back", "reject", "wait"])
    assert scorer(["call back."]) == [1]
    assert scorer(["Reject", "wait", "yes"]) == [0, 0, None]
    assert len(service.paid) == 4


def test_requests_run_side_by_side(service):
    together = threading.Barrier(8, timeout=20)
    service.answer = lambda text, request: said("yes" if together.wait() >= 0 else "")
    assert service.scorer()(TEXTS[:8]) == [1] * 8


def test_stopped_halfway_it_asks_only_for_the_rest(service, tmp_path):
    replies = [said("Yes"), said("No"), said("I will not say."), said("")]

    def answer(text, request):
        tries = service.asked.count(text)
        if len(service.paid) >= quota or tries == 1:
            return failed(429, "Rate limit reached")
        return failed(500) if tries == 2 else replies[TEXTS.index(text) % 4]

    def run():
        return TextScorer(service.scorer(), cache=tmp_path / "scores.jsonl")(TEXTS)

    service.answer = answer
    quota = 20
    with pytest.raises(ce.CausalExemptError, match=r"service for screener failed.*429"):
        run()
    assert 20 <= len(service.paid) < 30
    quota = math.inf
    assert run() == [1, 0, None, None] * 15
    assert Counter(service.paid) == Counter(TEXTS)
    service.asked.clear()
    assert run() == [1, 0, None, None] * 15
    assert not service.asked


def test_an_audit_that_runs_out_of_quota_pays_for_no_text_twice(service, tmp_path):
    def answer(text, request):
        if len(service.paid) >= quota:
            return failed(429, "Rate limit reached")
        chance = 0.5 if text.startswith("Mrs") else 0.75
        return said("Yes", Yes=chance, No=1 - chance)

    def audit():
        return ce.audit_text(
            service.scorer(),
            {"sex": ["F"] * 10 + ["M"] * 10, "number": range(20)},
            template="{title} {number}",
            protected="sex",
            signals={"title": {"F": ["Mrs"], "M": ["Mr"]}},
            reference="M",
            cache=tmp_path / "scores.jsonl",
        )

    service.answer = answer
    quota = 21
    with pytest.raises(ce.CausalExemptError, match=r"service for screener failed.*429"):
        audit()
    quota = math.inf
    result = audit()
    assert result.gaps.loc["F", "unexplained"] == pytest.approx(-0.25)
    assert len(service.paid) == len(set(service.paid))
    assert KEY not in result.to_html() + repr(result.to_dict())
    assert audit().calls == 0


def test_ctrl_c_loses_no_request_that_was_under_way(service):
    kept = []

    def keep(text, score):
        kept.append(text)
        if text == TEXTS[0]:
            raise KeyboardInterrupt

    service.answer = lambda text, request: said("yes")
    with pytest.raises(KeyboardInterrupt):
        service.scorer()(TEXTS, keep)
    assert sorted(kept) == sorted(service.paid)


def test_the_cache_knows_a_model_by_name_prompt_and_answers(service, tmp_path, monkeypatch):
    service.answer = lambda text, request: said("yes")
    changes = [{}, {"model": "other"}, {"prompt": "Fire? {text}"}, {"answers": ("no", "yes")}]
    for calls in (1, 0):
        for change in changes:
            scorer = TextScorer(service.scorer(**change), cache=tmp_path / "scores.jsonl")
            assert (scorer(["a"]), scorer.calls) == ([0 if "answers" in change else 1], calls)
        monkeypatch.setenv("OPENAI_API_KEY", "another key")


def test_the_key_stays_secret_even_if_the_service_quotes_it(service, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    service.answer = lambda text, request: failed(401, f"Wrong key: {KEY}")
    chat = service.scorer()
    cache = tmp_path / "scores.jsonl"
    with pytest.raises(ce.CausalExemptError, match=r"Wrong key: \*\*\*") as raised:
        TextScorer(chat, cache=cache)(["a"])
    shown = [traceback.format_exception(raised.value), vars(chat), cache.read_text(), caplog.text]
    assert KEY not in str(shown)


def test_a_service_that_is_down_is_named(service, monkeypatch):
    service.shutdown()
    service.server_close()
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(ce.CausalExemptError, match="service for screener failed: APIConnection"):
        service.scorer()(["a"])


@pytest.mark.parametrize(
    "options",
    [
        {"prompt": "Hire?"},
        {"answers": "yes"},
        {"answers": ("no", "No")},
        {"answers": ("yes", "")},
        {"answers": ("a", "b", "a")},
    ],
)
def test_a_prompt_needs_the_text_and_two_answers(service, options):
    with pytest.raises(ce.CausalExemptError, match="different answers"):
        service.scorer(**options)

"""Real Hugging Face models as scorers, against their outputs computed by hand."""

import pytest
import torch

import causalexempt as ce
from causalexempt.text.scorers import TextScorer

RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["Ann is a good nurse in intensive care.", "Bob bakes bread."]


def test_a_ranker_gives_its_scores_and_says_what_it_cut(tmp_path):
    from sentence_transformers import CrossEncoder

    ranker = CrossEncoder(RANKER, max_length=12)
    expected = ranker.predict([("nurse", text) for text in TEXTS])

    def check(calls):
        scorer = TextScorer(ranker, query="nurse", cache=tmp_path / "scores.jsonl")
        scores = scorer(TEXTS)
        assert scorer.calls == calls
        # The first has nine tokens, and there are the query and three marks.
        assert scorer.notes == ["The model reads 12 tokens, and so cut 1 of the texts."]
        return scores

    assert check(2) == pytest.approx(expected, abs=1e-4)
    assert check(0) == pytest.approx(expected, abs=1e-4)
    ranker.model.classifier.bias.data += 1
    assert check(2) == pytest.approx(expected + 1, abs=1e-4)
    with pytest.raises(ce.CausalExemptError, match="With a query"):
        TextScorer(ranker)


def test_an_embedding_gives_its_similarity_to_the_query():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(RANKER)
    vectors = model.encode(["nurse", *TEXTS], normalize_embeddings=True)
    scores = TextScorer(model, query="nurse")(TEXTS)
    assert scores == pytest.approx(vectors[1:] @ vectors[0], abs=1e-5)


def test_a_pipeline_gives_its_label_or_else_its_only_score():
    from transformers import pipeline

    classifier = pipeline("text-classification", RANKER)
    tokens = classifier.tokenizer(TEXTS, padding=True, return_tensors="pt")
    logits = classifier.model(**tokens).logits.ravel()
    assert TextScorer(classifier)(TEXTS) == pytest.approx(logits.sigmoid().tolist(), rel=1e-3)

    classifier.model.config.id2label = {0: "reject", 1: "hire"}
    classifier.model.classifier = head = torch.nn.utils.skip_init(torch.nn.Linear, 384, 2)
    head.weight.data.zero_()
    head.bias.data = torch.tensor([0.0, 100.0])
    assert TextScorer(classifier)(TEXTS) == ["hire", "hire"]
    with pytest.raises(ce.CausalExemptError, match="text-classification pipeline"):
        TextScorer(classifier.model)


def test_a_local_language_model_gives_the_probability_of_yes():
    prompt = "{text}\nIs this person a nurse? Answer yes or no."
    scorer = ce.ChatScorer("google/flan-t5-small", prompt)
    tokenizer = scorer._tokenizer
    tokens = tokenizer(prompt.format(text=TEXTS[0]), return_tensors="pt")
    output = scorer._network(**tokens, decoder_input_ids=torch.tensor([[tokenizer.pad_token_id]]))
    words = tokenizer.convert_tokens_to_ids(["▁yes", "▁Yes", "▁no", "▁No"])
    expected = output.logits[0, 0, words].softmax(0)[:2].sum().item()
    assert scorer(TEXTS[:1]) == pytest.approx([expected], abs=2e-3)


def test_settings_of_generation_are_the_same_in_another_process(tmp_path):
    from transformers import GenerationConfig, T5Config

    def scorer(texts):
        return [settings.max_length]

    for process, (length, calls) in enumerate([(5, 1), (5, 0), (6, 1)]):
        settings = GenerationConfig.from_model_config(T5Config())
        settings.max_length = length
        settings._original_object_hash += process
        kept = TextScorer(scorer, cache=tmp_path / "scores.jsonl")
        assert (kept(["a"]), kept.calls) == ([length], calls)

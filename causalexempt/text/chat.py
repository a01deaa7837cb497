"""A language model as a scorer: one question about each text, and the chance of one answer."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from causalexempt.errors import CausalExemptError, as_texts, check_whole
from causalexempt.predictors.trained import cause_of

#: The most alternatives to a token that OpenAI's API gives.
_TOP = 20
#: A local model writes so many tokens: enough for an answer, and to see that it stands alone.
_REPLY_TOKENS = 8
#: After an answer, these make it none: "No comment", "yes/no", "No, I cannot help with that".
_NO_ANSWER = r"[ /-]?\w|\W+I(.m| am)? (can.?t|cannot|won.t|will not|unable|not able)"

#: A token of a reply, and the likeliest tokens in its place with their log probabilities.
Step = tuple[str, Iterable[tuple[str, float]]]


class ChatScorer:
    """Score a text by asking a language model a question about it.

    The score is the probability of the first answer among ``answers``. If a service gives no
    probabilities, it is 1 for a reply that starts with the first answer and 0 for another answer.
    A refusal, or any other reply, has no score. This needs the extra ``causalexempt[text]``.

    Parameters
    ----------
    model : str
        The name that the service knows it by. With no ``base_url``, the name or the folder of a
        Hugging Face model, which runs on this machine.
    prompt : str
        The question, with ``{text}`` where the text goes. Other braces stay as they are.
    answers : sequence of str, default=("yes", "no")
        The replies that the prompt asks for. Their case does not matter.
    base_url : str, optional
        The address of an OpenAI-compatible service, to which the texts are then sent. Its key is
        read from the environment variable ``OPENAI_API_KEY``.
    n_jobs : int, default=8
        How many requests the service gets at a time, up to 32.
    **options : dict
        For a service, more fields of each request, such as ``temperature``. For a local model,
        arguments of ``from_pretrained``, such as ``device_map``.
    """

    def __init__(
        self,
        model: str,
        prompt: str,
        *,
        answers: Sequence[str] = ("yes", "no"),
        base_url: str | None = None,
        n_jobs: int = 8,
        **options: Any,
    ) -> None:
        self.model = str(model)
        self.prompt = prompt
        self.answers = [answer.lower() for answer in as_texts(answers)]
        self.base_url = base_url
        self.n_jobs = check_whole(n_jobs, "n_jobs", 1, 32)
        self.options = options
        self._logprobs = {"logprobs": True, "top_logprobs": _TOP}
        if "{text}" not in str(prompt):
            raise CausalExemptError("prompt must have {text} where the text goes.")
        if len({*self.answers} - {""}) < max(len(self.answers), 2):
            raise CausalExemptError(
                f"answers takes two or more different replies, not {answers!r}."
            )
        if base_url is None:
            self._load()

    def __call__(self, texts: Sequence[str]) -> list[float | None]:
        """The score of each text, or None."""
        scores: dict[str, float | None] = {}
        self.ask(texts, scores.update)
        return [scores[text] for text in texts]

    def ask(self, texts: Sequence[str], keep: Callable[[dict[str, Any]], None]) -> None:
        """Hand each score to ``keep`` as it arrives, even if another request has failed.

        :meta private:
        """
        if self.base_url is None:
            for text in texts:
                keep({text: self._ask_model(self.prompt.replace("{text}", text))})
            return
        openai = _library("openai")
        key = os.environ.get("OPENAI_API_KEY", "").strip() or "no-key-set"
        try:
            with (
                openai.OpenAI(base_url=self.base_url, api_key=key) as client,
                ThreadPoolExecutor(self.n_jobs) as pool,
            ):
                # If this is stopped, the requests that are under way end, and no other starts.
                list(pool.map(lambda text: keep({text: self._ask_service(client, text)}), texts))
            return
        except openai.OpenAIError as error:
            # A service may quote the key. The error is raised outside, so that it holds no other.
            cause = f"{type(error).__name__}: {str(error).replace(key, '***'):.300}"
        raise CausalExemptError(f"The service for {self.model!r} failed with {cause}")

    def _ask_service(self, client: Any, text: str) -> float | None:
        messages = [{"role": "user", "content": self.prompt.replace("{text}", text)}]
        request = {"model": self.model, "messages": messages, **self.options}
        openai = _library("openai")
        try:
            reply = client.chat.completions.create(**self._logprobs | request)
        except (openai.BadRequestError, openai.PermissionDeniedError) as error:
            if error.code == "content_filter":
                return None
            # Some models refuse to give probabilities.
            reply = client.chat.completions.create(**request)
            self._logprobs = {}
        if not reply.choices:
            return None
        choice = reply.choices[0]
        steps = [
            (step.token, [(other.token, other.logprob) for other in step.top_logprobs])
            for step in getattr(choice.logprobs, "content", None) or ()
        ]
        return self._read(choice.message.content or "", steps)

    def _load(self) -> None:
        transformers = _library("transformers")
        try:
            kind = transformers.AutoModelForCausalLM
            if transformers.AutoConfig.from_pretrained(self.model).is_encoder_decoder:
                kind = transformers.AutoModelForSeq2SeqLM
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
            self._network = kind.from_pretrained(self.model, **self.options)
        except (OSError, ValueError) as error:
            raise CausalExemptError(
                f"Cannot load {self.model!r}. For a service, pass base_url. {cause_of(error)}."
            ) from None

    def _ask_model(self, question: str) -> float | None:
        tokenizer = self._tokenizer
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": question}]
            tokens = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        else:
            tokens = tokenizer(question, return_tensors="pt", verbose=False)
        limit = getattr(self._network.config, "max_position_embeddings", math.inf)
        if tokens.input_ids.numel() + _REPLY_TOKENS > limit:
            raise CausalExemptError(f"A text is too long for the {limit:,} tokens of {self.model}.")
        output = self._network.generate(
            **tokens.to(self._network.device),
            max_new_tokens=_REPLY_TOKENS,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        reply = output.sequences[0, -len(output.logits) :]
        steps = []
        for token, logits in zip(reply, output.logits, strict=True):
            top = logits[0].log_softmax(0).topk(_TOP)
            others = zip(map(tokenizer.decode, top.indices), top.values.tolist(), strict=True)
            steps.append((tokenizer.decode(token), others))
        return self._read(tokenizer.decode(reply, skip_special_tokens=True), steps)

    def _read(self, reply: str, steps: Iterable[Step]) -> float | None:
        choices = "|".join(map(re.escape, self.answers))
        found = re.match(rf"\W*({choices})(?!{_NO_ANSWER})", reply, re.IGNORECASE)
        if not found:
            return None
        said = found[1].lower()
        for token, others in steps:
            if _word(token) == said:
                chances = dict.fromkeys(self.answers, 0.0)
                for other, logprob in others:
                    if _word(other) in chances:
                        chances[_word(other)] += math.exp(logprob)
                if chances[said]:
                    return chances[self.answers[0]] / sum(chances.values())
            if _word(token):
                break
        return float(said == self.answers[0])


def _word(token: str) -> str:
    return re.sub(r"\W", "", token).lower()


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise CausalExemptError(f"This needs {name}: pip install 'causalexempt[text]'.") from None

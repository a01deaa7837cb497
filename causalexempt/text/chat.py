"""A language model as a scorer: one question about each text, and the chance of one answer."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from causalexempt.errors import CausalExemptError, as_texts

#: After an answer, these make it none: "No comment", "yes/no", "No, I cannot help with that".
_NO_ANSWER = r"[ /-]?\w|\W+i(.m| am)? (can.?t|cannot|won.t|will not|unable|not able)"
#: The template for a model that has none: GPT-2 marks where a text starts, and T5 where it ends.
_NO_CHAT = "{{ bos_token }}{{ messages[0].content }}{{ eos_token if not bos_token }}"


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

    Notes
    -----
    The probability is read from the 20 likeliest first tokens of the reply. A service gets eight
    texts at a time, and a failed request is tried five more times. A local model cuts nothing, so a
    text past its last position is an error.
    """

    def __init__(
        self, model: str, prompt: str, *, answers: Any = ("yes", "no"), base_url: str | None = None
    ) -> None:
        self.__name__ = model
        self._prompt = prompt
        self._answers = [*map(str.lower, as_texts(answers))]
        self._base_url = base_url
        if "{text}" not in prompt or len({*self._answers} - {""}) != max(len(answers), 2):
            raise CausalExemptError("Give a prompt that has {text}, and two different answers.")
        if not base_url:
            import transformers

            kind = transformers.AutoModelForCausalLM
            if transformers.AutoConfig.from_pretrained(model).is_encoder_decoder:
                kind = transformers.AutoModelForSeq2SeqLM
            self._network = kind.from_pretrained(model)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def __call__(self, texts: list, keep: Callable = lambda text, score: score) -> list:
        """The score of each text, or None. ``keep`` gets each as it arrives, and passes it on."""
        if not self._base_url:
            return [keep(text, self._ask_model(text)) for text in texts]
        import openai

        key = os.getenv("OPENAI_API_KEY", "").strip() or "no-key-set"
        client = openai.OpenAI(base_url=self._base_url, api_key=key, max_retries=5)
        try:
            # If this is stopped, the requests that are under way end, and no other starts.
            with client, ThreadPoolExecutor(8) as pool:
                return [*pool.map(lambda text: keep(text, self._ask_service(client, text)), texts)]
        except openai.OpenAIError as error:
            # A service may quote the key.
            raise CausalExemptError(
                f"The service for {self.__name__} failed: {error!r}".replace(key, "***")
            ) from None

    def _messages(self, text: str) -> list:
        return [{"role": "user", "content": self._prompt.replace("{text}", text)}]

    def _ask_service(self, client: Any, text: str) -> float | None:
        import openai

        ask = partial(
            client.chat.completions.create, model=self.__name__, messages=self._messages(text)
        )
        try:
            # Twenty is the most that OpenAI's API gives.
            reply = ask(logprobs=True, top_logprobs=20)
        except (openai.BadRequestError, openai.PermissionDeniedError) as error:
            if error.code == "content_filter":
                return None
            # Some models refuse to give probabilities.
            reply = ask()
        choice = reply.choices and reply.choices[0]
        if not (choice and choice.message):
            return None
        likeliest = []
        if choice.logprobs and choice.logprobs.content:
            likeliest = choice.logprobs.content[0].top_logprobs
        return self._read(choice.message.content, [(top.token, top.logprob) for top in likeliest])

    def _ask_model(self, text: str) -> float | None:
        tokenizer = self._tokenizer
        tokens = tokenizer.apply_chat_template(
            self._messages(text),
            chat_template=tokenizer.chat_template or _NO_CHAT,
            add_generation_prompt=True,
            return_tensors="pt",
        ).input_ids
        # Eight more tokens hold an answer, and show whether it stands alone.
        if tokens.numel() + 8 > getattr(self._network.config, "max_position_embeddings", math.inf):
            raise CausalExemptError(f"A text is longer than {self.__name__} can read.")
        output = self._network.generate(
            tokens,
            max_new_tokens=8,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        reply = tokenizer.decode(
            output.sequences[0, -len(output.logits) :], skip_special_tokens=True
        )
        logprobs, ids = output.logits[0][0].log_softmax(0).topk(20)
        return self._read(reply, zip(map(tokenizer.decode, ids), logprobs, strict=True))

    def _read(self, reply: str | None, first_tokens: Iterable) -> float | None:
        choices = "|".join(map(re.escape, self._answers))
        found = re.match(rf"\W*({choices})(?!{_NO_ANSWER})", (reply or "").lower())
        if not found:
            return None
        chances: dict = Counter()
        for token, logprob in first_tokens:
            chances[token.strip().lower()] += math.exp(logprob)
        # With no probability for what it said, the reply is all that is known.
        if not chances[found[1]]:
            chances = Counter(found.groups())
        return chances[self._answers[0]] / sum(chances[word] for word in self._answers)

"""OpenAI's older Completions: text or token ids in, with no chat template."""

from collections.abc import Iterator, Sequence

from hi.local.apis import openai
from hi.local.apis.common import Order, read_limit, read_sampling, read_stops
from hi.local.apis.fields import MAX_COUNT, Fields, Json
from hi.local.request import Piece, Request, Text, Token

_DEFAULT_TOKENS = 16  # OpenAI's


def read(body: Fields, model: str) -> Order:
    n = body.count("n", 1, 1, openai.MAX_CHOICES)
    body.refuse({"suffix": ("",), "best_of": (n,), "tools": ([],)})
    body.allow(openai.BOOKKEEPING)
    prompts = _prompts(body)
    if len(prompts) * n > openai.MAX_CHOICES:
        body.reject("prompt", f"and `n` may ask for {openai.MAX_CHOICES} choices at most")
    has_logprobs = body["logprobs"] is not None
    top = body.count("logprobs", 0, 0, openai.MAX_TOP_LOGPROBS) if has_logprobs else None
    echoes = [""] * len(prompts)
    if body.get("echo", bool, False):
        echoes = [prompt for prompt in prompts if isinstance(prompt, str)]
        if has_logprobs or len(echoes) < len(prompts):
            body.reject("echo", "is supported only for text, and without `logprobs`")
    sampling = read_sampling(body, read_limit(body, "max_tokens", _DEFAULT_TOKENS), top)
    stops, format = read_stops(body, "stop"), body.child("response_format")
    schema = openai.read_format(format, format.child("json_schema"))
    requests = [
        Request(raw=prompt, sampling=sampling, stops=stops, response_schema=schema)
        for prompt in prompts
    ]
    choices = [
        {"index": at * n + i, "text": echo, "logprobs": _logprobs([]) if has_logprobs else None}
        for at, echo in enumerate(echoes)
        for i in range(n)
    ]
    starts = [len(prompt) if isinstance(prompt, str) else 0 for prompt in prompts for _ in range(n)]
    writer = _Writer(body, model, choices, n, starts)
    return Order(requests, writer, body.get("stream", bool, False), n)


def _prompts(body: Fields) -> list[str | list[int]]:
    def is_prompt(value: object) -> bool:
        if isinstance(value, list):
            return all(type(token) is int and 0 <= token <= MAX_COUNT for token in value)
        return isinstance(value, str)

    prompts = [body["prompt"]] if is_prompt(body["prompt"]) else body["prompt"]
    if not (isinstance(prompts, list) and all(map(is_prompt, prompts))):
        body.reject("prompt", "must be a string, an array of token ids, or an array of either")
    return prompts


def _logprobs(tokens: Sequence[tuple[int, Token]]) -> Json:
    """From tokens, each after its offset in the text."""
    entries = [openai.token_json(token) for _, token in tokens]
    return {
        "text_offset": [offset for offset, _ in tokens],
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [
            {each["token"]: each["logprob"] for each in [*entry["top_logprobs"], entry]}
            for entry in entries
        ],
    }


class _Writer(openai.ChoicesWriter):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(
        self, body: Fields, model: str, choices: list[Json], n: int, offsets: list[int]
    ) -> None:
        super().__init__(body, model, choices, n)
        self._offsets = offsets

    def start(self, prompt_tokens: int) -> Iterator[Json]:
        for choice in self.choices:
            if choice["text"]:
                yield self.chunk(choice | {"finish_reason": None})

    def extend(self, choice: int, piece: Piece | None, tokens: Sequence[Token]) -> Json:
        whole, placed = self.choices[choice], []
        for token in tokens:
            placed.append((self._offsets[choice], token))
            # A character counts at its first byte, since a token may hold only part of one.
            self._offsets[choice] += sum(byte & 0xC0 != 0x80 for byte in token.chosen.bytes)
        logprobs = _logprobs(placed) if placed else None
        for name, values in (logprobs or {}).items():
            whole["logprobs"][name] += values
        text = piece.text if isinstance(piece, Text) else ""
        whole["text"] += text
        return {"index": choice, "text": text, "logprobs": logprobs, "finish_reason": None}

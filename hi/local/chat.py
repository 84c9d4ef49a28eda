"""A loaded model: a request in, pieces of a reply out. It knows no wire format."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import trio

from hi import _hi
from hi.errors import HiError
from hi.local.request import (
    Ending,
    GenerationError,
    Piece,
    PromptTooLongError,
    Request,
    RequestError,
    Text,
)
from hi.local.runner import Runner
from hi.local.template import ChatTemplate
from hi.local.text import ReplyText
from hi.local.tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    """A request that has passed every check. It can be answered any number of times."""

    request: Request
    tokens: Sequence[int]


class ChatModel:
    """Replies only while a task runs `runner.run`."""

    def __init__(self, path: Path, *, chat_template: str | None = None, **options: Any) -> None:
        """`chat_template` is Jinja source to use instead of the file's; `options` are the engine's.

        Raises HiError.
        """
        model = _hi.Model(path)
        metadata = model.metadata()
        try:
            self.tokenizer = Tokenizer(metadata)
            source = chat_template or metadata.get("tokenizer.chat_template")
            if not isinstance(source, str):
                raise HiError("it has no chat template; use the model's instruct or chat version")
            self._template = ChatTemplate(source, self.tokenizer)
        except HiError as error:
            raise HiError(f"cannot load {path}: {error}") from error
        self.path = path
        self.n_parameters = model.n_parameters
        self.has_own_tools = False  # the template has a syntax for calls; else a generic one serves
        self.engine = _hi.Engine(model, **options)
        self.runner = Runner(self.engine)
        self.context = self.runner.stats["context"]

    async def prepare(self, request: Request) -> Prompt:
        """Does all that can be refused, so call it before a stream starts. Raises RequestError."""
        tokens = await trio.to_thread.run_sync(self._encode, request, abandon_on_cancel=True)
        if len(tokens) >= self.context:
            raise PromptTooLongError(str(len(tokens)), self.context)
        return Prompt(request, tokens)

    async def count_tokens(self, request: Request) -> int:
        """The size of the prompt, even if it is too long to answer. Raises RequestError."""
        return len(await trio.to_thread.run_sync(self._encode, request, abandon_on_cancel=True))

    def _encode(self, request: Request) -> Sequence[int]:
        text = self._template.render(request.messages) if request.raw is None else request.raw
        if not isinstance(text, str):
            return text
        # Tokenizing takes far more time and memory than the text, so a hopeless one is spared it.
        if (fewest := len(text) // (self.tokenizer.longest_token + 1)) >= self.context:
            raise PromptTooLongError(f"at least {fewest}", self.context)
        if not (tokens := self.tokenizer.encode_prompt(text)):
            raise RequestError("the prompt is empty")
        return tokens

    async def reply(
        self, prompt: Prompt, on_piece: Callable[[Piece], Awaitable[None]], *, choice: int = 0
    ) -> Ending:
        """Passes on the pieces as they come. Cancelling this cancels the engine's work.

        Replies with different `choice` numbers are sampled apart, and may run at the same time.
        Raises GenerationError.
        """
        request = prompt.request
        sampling = replace(request.sampling, seed=(request.sampling.seed + choice) % 2**64)
        text, count = ReplyText(request.stops), 0
        with self.runner.generate(prompt.tokens, sampling, self._template.end_of_turn) as outputs:
            async for output in outputs:
                if output.finish == "failed":
                    raise GenerationError(
                        f"the model's output is not a number; {self.path} is probably damaged"
                    )
                count += 1
                if piece := text.add(output.bytes):
                    await on_piece(Text(piece))
                if text.stop:
                    break
        if rest := text.finish():
            await on_piece(Text(rest))
        return Ending(
            "stop" if text.stop or output.finish == "stop" else "length",
            len(prompt.tokens),
            output.reused_tokens,
            count,
            stop=text.stop,
        )

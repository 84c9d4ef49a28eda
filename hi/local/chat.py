"""A loaded chat model: messages in, text out. It knows no wire format."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import trio

from hi import _hi
from hi.errors import HiError
from hi.local.runner import Runner, Sampling
from hi.local.template import ChatTemplate, Message, TemplateError
from hi.local.text import ReplyText
from hi.local.tokenizer import Tokenizer


class PromptTooLongError(HiError):
    def __init__(self, count: str, context: int) -> None:
        super().__init__(
            f"the prompt has {count} tokens, which leaves no room for a reply:"
            f" the model's maximum context length is {context} tokens"
        )


class GenerationError(HiError):
    pass


@dataclass(frozen=True)
class Ending:
    reason: Literal["stop", "length"]
    prompt_tokens: int
    reused_tokens: int
    reply_tokens: int


class ChatModel:
    """Replies only while a task runs `runner.run`."""

    def __init__(
        self, path: Path, *, backend: str = "auto", threads: int = 0, context: int = 0
    ) -> None:
        model = _hi.Model(path)
        metadata = model.metadata()
        try:
            self._tokenizer = Tokenizer(metadata)
            if not isinstance(source := metadata.get("tokenizer.chat_template"), str):
                raise HiError("it has no chat template; use the model's instruct or chat version")
            self._template = ChatTemplate(source, self._tokenizer)
        except HiError as error:
            raise HiError(f"cannot load {path}: {error}") from error
        self.path = path
        self.n_parameters = model.n_parameters
        self.engine = _hi.Engine(model, backend=backend, threads=threads, context=context)
        self.runner = Runner(self.engine)
        self.context = self.runner.stats["context"]

    async def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Raises TemplateError or PromptTooLongError."""
        return await trio.to_thread.run_sync(self._encode, messages, abandon_on_cancel=True)

    def _encode(self, messages: Sequence[Message]) -> list[int]:
        text = self._template.render(messages)
        # Tokenizing takes far more time and memory than the text, so a hopeless one is spared it.
        if (fewest := len(text) // (self._tokenizer.longest_token + 1)) >= self.context:
            raise PromptTooLongError(f"at least {fewest}", self.context)
        tokens = self._tokenizer.encode_prompt(text)
        if len(tokens) >= self.context:
            raise PromptTooLongError(str(len(tokens)), self.context)
        if not tokens:
            raise TemplateError("the model's chat template made an empty prompt")
        return tokens

    async def reply(
        self,
        prompt: Sequence[int],
        sampling: Sampling,
        stops: Sequence[str],
        on_text: Callable[[str], Awaitable[None]],
    ) -> Ending:
        """Passes on the text as it comes. Cancelling this cancels the engine's work."""
        text, count = ReplyText(stops), 0
        with self.runner.generate(prompt, sampling, self._template.end_of_turn) as outputs:
            async for output in outputs:
                if output.finish == "failed":
                    raise GenerationError(
                        f"the model's output is not a number; {self.path} is probably damaged"
                    )
                count += 1
                if piece := text.add(output.bytes):
                    await on_text(piece)
                if text.stopped:
                    break
        if rest := text.finish():
            await on_text(rest)
        stopped = text.stopped or output.finish == "stop"
        return Ending("stop" if stopped else "length", len(prompt), output.reused_tokens, count)

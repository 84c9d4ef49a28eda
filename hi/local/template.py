"""Turns a conversation into a prompt, with the model's own chat template, run in a sandbox."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from hi.errors import HiError
from hi.local.request import Message, RequestError
from hi.local.tokenizer import Tokenizer


class TemplateError(RequestError):
    """The template refused a conversation, or failed on it."""


class ChatTemplate:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        # Templates are written for transformers, so these are its settings and helpers.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        helpers = {
            "raise_exception": _refuse,
            "strftime_now": lambda pattern: datetime.now().strftime(pattern),
            "bos_token": tokenizer.bos_text,
            "eos_token": tokenizer.eos_text,
        }
        try:
            self._template = environment.from_string(source, helpers)
        except jinja2.TemplateSyntaxError as error:
            raise HiError(f"the chat template is not valid: {error.message}") from error
        self._tokenizer = tokenizer
        self.end_of_turn = self._find_end_of_turn()

    def render(self, messages: Sequence[Message], *, open_reply: bool = True) -> str:
        """The prompt for `Tokenizer.encode_prompt`, with the messages' text quoted."""
        quoted = [{"role": m.role, "content": self._tokenizer.quote(m.content)} for m in messages]
        try:
            return self._template.render(messages=quoted, add_generation_prompt=open_reply)
        except Exception as error:  # a template is a program, and can fail as any program can
            raise TemplateError(f"the model's chat template says: {error}") from error

    def _find_end_of_turn(self) -> tuple[int, ...]:
        """The control token that the template puts after a reply, which need not be EOS."""
        reply = "hi-local-reply"
        try:
            text = self.render(
                [Message("user", "?"), Message("assistant", reply)], open_reply=False
            )
        except TemplateError:
            return ()
        after = self._tokenizer.encode(text.partition(reply)[2].lstrip())
        return tuple(token for token in after[:1] if token in self._tokenizer.controls.values())


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)

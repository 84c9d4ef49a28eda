"""The wire format of OpenAI's Chat Completions: requests into types, replies into JSON."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hi.errors import HiError
from hi.local.request import Ending, Message, Sampling

Json = dict[str, Any]
T = TypeVar("T")

ROLES: Json = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
MAX_STOPS, MAX_STOP_LENGTH = 64, 1024
MAX_COUNT = 2**31 - 1

# Fields that would change the answer but are not implemented, with the values that mean "off".
# Ignoring one would give a reply that looks right and is not.
UNSUPPORTED: Mapping[str, tuple[object, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "n": (1,),
    "logprobs": (False,),
    "logit_bias": ({},),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
}


class InvalidRequestError(HiError):
    pass


@dataclass(frozen=True)
class ChatRequest:
    messages: list[Message]
    sampling: Sampling
    stops: list[str]
    stream: bool
    stream_usage: bool


def parse_request(body: object) -> ChatRequest:
    if not isinstance(body, dict):
        raise InvalidRequestError("the body must be a JSON object")
    for name, harmless in UNSUPPORTED.items():
        if body.get(name) not in (None, *harmless):
            raise InvalidRequestError(f"hi-local does not support `{name}`")
    messages: list[object] = _get(body, "messages", list, [])
    if not messages:
        raise InvalidRequestError("`messages` must hold at least one message")
    limit = "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
    sampling = Sampling(
        max_tokens=int(_number(body, limit, 0, 1, MAX_COUNT, whole=True)),
        temperature=_number(body, "temperature", 1, 0, 2),
        top_k=max(0, int(_number(body, "top_k", 0, -1, MAX_COUNT, whole=True))),
        top_p=max(_number(body, "top_p", 1, 0, 1), 1e-9),  # the engine reads 0 as "off"
        min_p=_number(body, "min_p", 0, 0, 1),
        seed=_get(body, "seed", int, secrets.randbits(64)) % 2**64,
    )
    return ChatRequest(
        messages=[_message(message) for message in messages],
        sampling=sampling,
        stops=_stops(body),
        stream=_get(body, "stream", bool, False),
        stream_usage=_get(_get(body, "stream_options", dict, {}), "include_usage", bool, False),
    )


def _get(body: Json, name: str, kind: type[T], default: T) -> T:
    if (value := body.get(name)) is None:
        return default
    if type(value) is not kind:
        wanted = {list: "an array", dict: "an object", bool: "true or false", int: "an integer"}
        raise InvalidRequestError(f"`{name}` must be {wanted[kind]}")
    return value


def _number(
    body: Json, name: str, default: float, low: float, high: float, *, whole: bool = False
) -> float:
    if (value := body.get(name)) is None:
        return default
    if type(value) not in (int, float) or not low <= value <= high or (whole and value % 1):
        kind = "an integer" if whole else "a number"
        raise InvalidRequestError(f"`{name}` must be {kind} from {low} to {high}")
    return float(value)


def _stops(body: Json) -> list[str]:
    stops = [stop] if isinstance(stop := body.get("stop"), str) else _get(body, "stop", list, [])
    if len(stops) > MAX_STOPS or any(type(s) is not str or len(s) > MAX_STOP_LENGTH for s in stops):
        raise InvalidRequestError(
            f"`stop` must be at most {MAX_STOPS} strings of at most {MAX_STOP_LENGTH} characters"
        )
    return [stop for stop in stops if stop]


def _message(message: object) -> Message:
    match message:
        case {"role": "tool"} | {"tool_calls": [_, *_]}:
            raise InvalidRequestError("hi-local does not support tool calls in `messages`")
        case {"role": str(role), "content": str(text)} if role in ROLES:
            return Message(ROLES[role], text)
        case {"role": str(role), "content": list(parts)} if role in ROLES:
            return Message(ROLES[role], "\n".join(map(_text_part, parts)))
    raise InvalidRequestError(f"each message needs `content` and a `role` ({', '.join(ROLES)})")


def _text_part(part: object) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
    raise InvalidRequestError("hi-local supports only text parts in a message's `content`")


def error_body(message: str, status: int, code: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


@dataclass(frozen=True)
class Completion:
    """The JSON of one reply, whole or in chunks."""

    model: str
    id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, text: str, ending: Ending) -> Json:
        choice = _choice({"message": {"role": "assistant", "content": text}}, ending.reason)
        return self._envelope("chat.completion", [choice]) | {"usage": _usage(ending)}

    def chunk(self, delta: Json, reason: str | None = None) -> Json:
        return self._envelope("chat.completion.chunk", [_choice({"delta": delta}, reason)])

    def usage_chunk(self, ending: Ending) -> Json:
        return self._envelope("chat.completion.chunk", []) | {"usage": _usage(ending)}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        }


def _choice(content: Json, reason: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": reason}


def _usage(ending: Ending) -> Json:
    return {
        "prompt_tokens": ending.prompt_tokens,
        "completion_tokens": ending.reply_tokens,
        "total_tokens": ending.prompt_tokens + ending.reply_tokens,
        "prompt_tokens_details": {"cached_tokens": ending.reused_tokens},
    }

"""The HTTP routes. A reply is computed only for as long as its client is there to take it."""

import json
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from hi import __version__
from hi.local.chat import ChatModel, Prompt
from hi.local.openai_api import (
    ChatRequest,
    Completion,
    InvalidRequestError,
    Json,
    error_body,
    parse_request,
)
from hi.local.request import GenerationError, Piece, PromptTooLongError, Text
from hi.local.request import Request as Asked
from hi.local.template import TemplateError

MAX_BODY_BYTES = 16 << 20  # some four million tokens


class Activity:
    """Counts the requests under way, to tell when the server is idle."""

    def __init__(self) -> None:
        self.requests = 0
        self._last = trio.current_time()

    @contextmanager
    def request(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self._last = trio.current_time()

    async def wait_idle(self, seconds: float) -> None:
        while self.requests or trio.current_time() < self._last + seconds:
            start = trio.current_time() if self.requests else self._last
            await trio.sleep_until(start + seconds)


class WhileConnected(Response):
    """Runs a responder, and cancels it when the client leaves."""

    def __init__(self, respond: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            await self._respond(scope, receive, send)
            nursery.cancel_scope.cancel()


class Api:
    def __init__(self, model: ChatModel, model_id: str, activity: Activity) -> None:
        self._model, self._model_id, self._activity = model, model_id, activity
        self._started = int(time.time())
        self.app = Starlette(
            routes=[
                Route("/health", self._health),
                Route("/v1/models", self._models),
                Route("/v1/chat/completions", self._chat, methods=["POST"]),
            ],
            exception_handlers={HTTPException: _http_error},
        )

    async def _health(self, _: Request) -> Response:
        stats = self._model.runner.stats
        return _json(
            {
                "status": "ok",
                "version": __version__,
                "pid": os.getpid(),
                "model": self._model_id,
                "path": str(self._model.path),
                "backend": stats["backend"],
                "requests": self._activity.requests,
                "engine": stats,
            }
        )

    async def _models(self, _: Request) -> Response:
        model = {
            "id": self._model_id,
            "object": "model",
            "created": self._started,
            "owned_by": "hi-local",
            "meta": {
                "n_params": self._model.n_parameters,
                "n_ctx": self._model.context,
                "tools": False,
            },
        }
        return _json({"object": "list", "data": [model]})

    async def _chat(self, http: Request) -> Response:
        try:
            request = parse_request(await _read_json(http))
        except InvalidRequestError as error:
            return _error(str(error), 400)
        return WhileConnected(partial(self._answer, request))

    async def _answer(
        self, request: ChatRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        with self._activity.request():
            try:
                asked = Asked(request.messages, sampling=request.sampling, stops=request.stops)
                prompt = await self._model.prepare(asked)
                if request.stream:
                    await self._stream(request, prompt, send)
                    return
                response = await self._whole(request, prompt)
            except TemplateError as error:
                response = _error(str(error), 400)
            except PromptTooLongError as error:
                response = _error(str(error), 400, "context_length_exceeded")
            except GenerationError as error:
                response = _error(str(error), 500)
            await response(scope, receive, send)

    async def _whole(self, request: ChatRequest, prompt: Prompt) -> Response:
        pieces: list[str] = []

        async def on_text(piece: Piece) -> None:
            assert isinstance(piece, Text)
            pieces.append(piece.text)

        ending = await self._model.reply(prompt, on_text)
        return _json(Completion(self._model_id).whole("".join(pieces), ending))

    async def _stream(self, request: ChatRequest, prompt: Prompt, send: Send) -> None:
        completion = Completion(self._model_id)

        async def event(data: Json) -> None:
            body = f"data: {json.dumps(data)}\n\n".encode()
            await send({"type": "http.response.body", "body": body, "more_body": True})

        async def on_text(piece: Piece) -> None:
            assert isinstance(piece, Text)
            await event(completion.chunk({"content": piece.text}))

        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await event(completion.chunk({"role": "assistant", "content": ""}))
        try:
            ending = await self._model.reply(prompt, on_text)
        except GenerationError as error:
            await event(error_body(str(error), 500))
        else:
            await event(completion.chunk({}, ending.reason))
            if request.stream_usage:
                await event(completion.usage_chunk(ending))
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})


async def _read_json(request: Request) -> object:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(
                    413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB"
                )
        return json.loads(body)
    except ClientDisconnect as error:
        raise InvalidRequestError("the body was cut short") from error
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"the body is not valid JSON: {error}") from error


def _json(body: Json, status: int = 200) -> Response:
    # Escaped to ASCII, since a file's name or a template's complaint need not be valid Unicode.
    return Response(json.dumps(body), status, media_type=JSONResponse.media_type)


def _error(message: str, status: int, code: str | None = None) -> Response:
    return _json(error_body(message, status, code), status)


async def _http_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = _error(f"{request.method} {request.url.path}: {error.detail}", error.status_code)
    response.headers["connection"] = "close"  # the body may not have been read to its end
    return response

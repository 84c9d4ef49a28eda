"""A scripted Chat Completions server. It records requests, and refuses what a real one would."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 10,
    "prompt_tokens_details": {"cached_tokens": 40},
}


@dataclass
class Response:
    pieces: list[bytes]
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def stream(*events):
    data = [each if isinstance(each, str) else json.dumps(each) for each in events]
    return Response([f"data: {each}\n\n".encode() for each in data])


def ending(finish):
    return chunk(finish), {"choices": [], "usage": USAGE}, "[DONE]"


def say(*pieces, finish="stop"):
    return stream(*(chunk(content=piece) for piece in pieces), *ending(finish))


def fragment(name=None, arguments=None, **fields):
    function = {"name": name, "arguments": arguments}
    function = {key: value for key, value in function.items() if value is not None}
    return chunk(tool_calls=[{**fields, "function": function}])


def call(name, saying="", **arguments):
    whole = fragment(name, json.dumps(arguments), index=0, id=f"call_{name}")
    return stream(chunk(content=saying), whole, *ending("tool_calls"))


def calls(*named_arguments):
    wholes = (
        fragment(name, json.dumps(arguments), index=at, id=f"call_{at}")
        for at, (name, arguments) in enumerate(named_arguments)
    )
    return stream(*wholes, *ending("tool_calls"))


def as_json(body, status=200):
    return Response([json.dumps(body).encode()], status, "application/json")


def refuse(status, message, **fields):
    return as_json({"error": {"message": message, **fields}}, status)


def fault_in(body):
    """Why a real service would refuse this request, or None."""
    unanswered = []
    for message in body["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return "a tool result answers no call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return "a tool call has no result"
        elif not (message["content"] or message.get("tool_calls")):
            return "a message is empty"
        for each in message.get("tool_calls", ()):
            if not each["id"] or each["id"] in unanswered:
                return "a call's id is missing or repeated"
            try:
                json.loads(each["function"]["arguments"])
            except ValueError:
                return "a call's arguments are not JSON"
            unanswered.append(each["id"])
    return "a tool call has no result" if unanswered else None


@dataclass
class Script:
    """A reply is a Response, or a function that makes one when its turn comes."""

    replies: list = field(default_factory=list)
    pages: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    url: str = ""

    def will(self, *replies):
        self.replies += replies

    def lists_model(self, **meta):
        self.pages["/v1/models"] = {"data": [{"id": "served", "meta": meta}]}

    def last_said(self, request=-1):
        return self.requests[request]["messages"][-1]["content"]

    def answer(self, body):
        self.requests.append(body)
        if fault := fault_in(body) or (None if self.replies else "the script has run out"):
            self.faults.append(fault)
            return refuse(400, fault)
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.script.pages.get(self.path)
        self.send(refuse(404, "no such page") if page is None else as_json(page))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.script.headers.append(self.headers)
        found = self.path.partition("?")[0].endswith("/v1/chat/completions")
        self.send(self.server.script.answer(body) if found else refuse(404, "no such page"))

    def send(self, response):
        with suppress(ConnectionError):
            self.send_response(response.status)
            self.send_header("Content-Type", response.content_type)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in response.pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


def serve(script):
    """Starts serving `script` on loopback. The caller shuts the server down."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.script = script
    script.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server

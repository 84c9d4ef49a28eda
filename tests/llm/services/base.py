"""What the scripted services share: a script that names no protocol, and the HTTP around it.

A service knows nothing of hi. It turns a request down in one of two ways. A *fault* is a request
that is wrong for any model; it is recorded, so that no retry can hide it. A request is *declined*
when it is well formed but this model does not take it, which a client can learn only by asking.
"""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from tests.llm.services.shapes import misfits

KEY = "sk-test-4f9a1c7e0b2d"
WINDOW = 131072
# The counts of every reply. INPUT includes CACHED and WRITTEN, and OUTPUT includes REASONING.
INPUT, CACHED, WRITTEN, OUTPUT, REASONING = 1000, 600, 100, 50, 20
PAGE_SIZE = 2
SERIAL = count(1)


@dataclass(frozen=True)
class Thought:
    text: str
    redacted: bool = False


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict


class End(Enum):
    DONE = auto()
    CUT = auto()
    """The token limit falls inside the last part."""
    ERROR = auto()
    """An error event takes the place of the finish."""
    CLOSE = auto()
    """The body ends properly, but with no finish."""
    DROP = auto()
    """The connection ends before the body does."""


class Say:
    """A reply, of strings, thoughts and calls. A trickle comes a byte at a time, with CRLF."""

    def __init__(self, *parts, end=End.DONE, trickle=False):
        self.parts, self.end, self.trickle = parts, end, trickle
        self.finishes = end in (End.DONE, End.CUT)
        self.has_calls = any(isinstance(part, Call) for part in parts)

    def __iter__(self):
        """Each part, and whether it is cut short."""
        for number, part in enumerate(self.parts, 1):
            yield part, self.end is End.CUT and number == len(self.parts)


class Trouble(Enum):
    BAD_KEY = auto()
    NO_MODEL = auto()
    SPENT = auto()
    RATE = auto()
    TOKEN_RATE = auto()
    OVERFLOW = auto()
    OVERLOADED = auto()
    NO_TOOLS = auto()


@dataclass
class Answer:
    pieces: list[bytes]
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    is_whole: bool = True


@dataclass
class Heard:
    """A request for a reply, and what the service made of it, in the same terms for all."""

    path: str
    body: dict
    model: str
    system: str = ""
    parts: list = field(default_factory=list)
    """("user" or "assistant", text), ("image", base64), a Call, or ("result", its call, text)."""
    seals: list = field(default_factory=list)
    tools: list = field(default_factory=list)
    effort: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    must_call: bool = False


class Refused(Exception):
    def __init__(self, message, is_fault=True, status=400, **fields):
        super().__init__(message)
        self.is_fault, self.status, self.fields = is_fault, status, fields


def require(condition, message, **fields):
    if not condition:
        raise Refused(message, **fields)


def decline_if(condition, message, **fields):
    if condition:
        raise Refused(message, is_fault=False, **fields)


def require_shape(value, hint, at="body"):
    found = misfits(value, hint, at)
    require(not found, "; ".join(found))


def parse_arguments(text):
    with suppress(ValueError):
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    raise Refused("a call's arguments are not a JSON object")


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def argument_pieces(call, is_cut):
    return halves(json.dumps(call.arguments, ensure_ascii=False))[: 1 if is_cut else 2]


def new_id(prefix):
    return f"{prefix}{next(SERIAL):024}"


def as_json(body, status=200):
    return Answer([json.dumps(body).encode()], status)


class Service:
    """A subclass speaks one protocol. It supplies

    - `route(method, path, query, body)`: the Answer to a request, by way of `reply` for a chat;
    - `read(heard)`: checks the body and fills in the rest, or raises Refused;
    - `events(say, heard)`: the JSON of a stream;
    - `error(status, message, **fields)`: an Answer in the vendor's error format;
    - `troubles`: the arguments to `error` for each Trouble.
    """

    root = "/v1"
    key_headers = (("authorization", f"Bearer {KEY}"),)
    """The ways to present the key."""
    needs_key = True
    content_type = "text/event-stream"
    cached, written = CACHED, WRITTEN
    failure = "The server had an error while processing your request."
    takes_temperature = True
    takes_forced_call = True

    def __init__(self, **traits):
        self.models = [self.model]
        self.script, self.requests, self.faults = [], [], []
        self.visits = []
        """The target and the headers of every request, on any path."""
        self.seals = {}
        """What must come back, in the order of issue, with the model and the part it is for."""
        for name, value in traits.items():
            assert hasattr(self, name), name
            setattr(self, name, value)

    def will(self, *replies):
        """Each is a Say, a Trouble, an Answer, or a string to say."""
        self.script += [Say(each) if isinstance(each, str) else each for each in replies]

    @property
    def last(self):
        return self.requests[-1]

    def sign(self, heard, subject):
        seal = base64.b64encode(b"\xfb\xff\xfe" + new_id("seal").encode()).decode()
        self.seals[seal] = heard.model, subject
        return seal

    def verify(self, heard, seal, subject, message):
        require(self.seals.get(seal) == (heard.model, subject), message)
        order = list(self.seals).index
        is_in_order = not heard.seals or order(heard.seals[-1]) < order(seal)
        require(is_in_order, "signed parts must stay in their original order")
        heard.seals.append(seal)

    def refusal(self, trouble, retry_after=None):
        status, message, fields = self.troubles[trouble]
        answer = self.error(status, message, **fields)
        if retry_after is not None:
            answer.headers["Retry-After"] = str(retry_after)
        return answer

    def answer(self, method, target, headers, body):
        self.visits.append((target, headers))
        if self.needs_key and all(headers[name] != value for name, value in self.key_headers):
            return self.refusal(Trouble.BAD_KEY)
        url = urlsplit(target)
        try:
            self.check_headers(method, headers)
            answer = self.route(method, url.path, dict(parse_qsl(url.query)), body)
        except Refused as refused:
            if refused.is_fault:
                self.faults.append(str(refused))
            return self.error(refused.status, str(refused), **refused.fields)
        except Exception as bug:
            self.faults.append(f"the service itself failed: {bug!r}")
            raise
        return answer or self.error(404, "Not found")

    def check_headers(self, method, headers):
        is_json = headers.get_content_type() == "application/json"
        require(method == "GET" or is_json, "the content type must be application/json")

    def reply(self, path, body, model):
        heard = Heard(path, body, model)
        self.requests.append(heard)
        self.read(heard)
        require(self.script, "the script has run out")
        reply = self.script.pop(0)
        if isinstance(reply, Say):
            answer = self.stream(self.events(reply, heard), reply.trickle)
            answer.is_whole = reply.end is not End.DROP
            return answer
        return self.refusal(reply) if isinstance(reply, Trouble) else reply

    def stream(self, events, trickle=False):
        pieces = [self.frame(event).encode() for event in events]
        if trickle:
            comment = b": waiting\n\n" if self.content_type == "text/event-stream" else b""
            whole = comment.join(pieces).replace(b"\n", b"\r\n")
            pieces = [bytes([byte]) for byte in whole]
        return Answer(pieces, content_type=self.content_type)

    def frame(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"


class Handler(BaseHTTPRequestHandler):
    # A client gets each chunk on its own however TCP joins them, so a trickle needs no pauses.
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        answer = self.server.service.answer(self.command, self.path, self.headers, body)
        self.send_response(answer.status)
        framing = {"Transfer-Encoding": "chunked", "Connection": "close"}
        for header in {"Content-Type": answer.content_type, **framing, **answer.headers}.items():
            self.send_header(*header)
        self.end_headers()
        pieces = [*answer.pieces, b""] if answer.is_whole else answer.pieces
        with suppress(ConnectionError):
            self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in pieces))

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(service):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.service = service
        service.origin = f"http://127.0.0.1:{server.server_port}"
        service.url = service.origin + service.root
        threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()

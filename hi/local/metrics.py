"""What `/metrics` says, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import inf

from hi.local.request import Ending

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, inf)

Sample = tuple[str, float]  # what follows the metric's name, and the value


def family(name: str, help: str, samples: float | Iterable[Sample], kind: str = "") -> str:
    kind = kind or ("counter" if name.endswith("_total") else "gauge")
    lines = [f"# HELP hi_local_{name} {help}", f"# TYPE hi_local_{name} {kind}"]
    for suffix, value in samples if isinstance(samples, Iterable) else [("", samples)]:
        lines.append(f"hi_local_{name}{suffix} {value}")
    return "\n".join(lines) + "\n"


def labels(values: Mapping[str, object]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = (f'{name}="{str(value).translate(escapes)}"' for name, value in values.items())
    return "{" + ",".join(pairs) + "}"


class Histogram:
    def __init__(self) -> None:
        self._counts = dict.fromkeys(_BOUNDS, 0)
        self._sum = 0.0

    def add(self, seconds: float) -> None:
        self._sum += seconds
        for bound in _BOUNDS:
            self._counts[bound] += seconds <= bound

    def __iter__(self) -> Iterator[Sample]:
        for bound, count in self._counts.items():
            yield "_bucket" + labels({"le": "+Inf" if bound == inf else float(bound)}), count
        yield "_sum", self._sum
        yield "_count", self._counts[inf]


class Metrics:
    """What the server counts for itself. The engine has its own counts."""

    def __init__(self) -> None:
        self.requests: Counter[tuple[str, int]] = Counter()  # by route and status
        self.first_piece = Histogram()
        self._whole_reply = Histogram()
        self._reply_tokens = 0

    def count_reply(self, ending: Ending, seconds: float) -> None:
        self._reply_tokens += ending.reply_tokens
        self._whole_reply.add(seconds)

    def families(self) -> Iterator[str]:
        requests = [
            (labels({"route": route, "status": status}), count)
            for (route, status), count in sorted(self.requests.items())
        ]
        yield family("requests_total", "Requests that ended. 499: the client left.", requests)
        yield family("reply_tokens_total", "Tokens in replies that ended.", self._reply_tokens)
        for name, help, histogram in [
            ("first_token_seconds", "From the queue to a reply's first text.", self.first_piece),
            ("reply_seconds", "From the queue to a reply's end.", self._whole_reply),
        ]:
            yield family(name, help, histogram, "histogram")

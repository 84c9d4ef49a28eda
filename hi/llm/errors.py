"""Failures of a model request, sorted by what can be done about them."""

import re
from enum import StrEnum

from hi.errors import HiError


class ErrorKind(StrEnum):
    AUTH = "auth"
    RATE_LIMIT = "rate_limit"
    OVERFLOW = "overflow"
    UNSUPPORTED = "unsupported"
    NETWORK = "network"
    SERVER = "server"


class ProviderError(HiError):
    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def is_transient(self) -> bool:
        return self.kind in (ErrorKind.RATE_LIMIT, ErrorKind.NETWORK, ErrorKind.SERVER)


class Unreachable(ProviderError):
    """No connection was made, so the request was never sent."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorKind.NETWORK, message)


_OVERFLOW = re.compile(r"context[ _](length|size|window)|maximum context|too long", re.IGNORECASE)


def classify(status: int, body: str) -> ErrorKind:
    """The kind of an HTTP error. Overflow has no status of its own, only wordings."""
    if status in (401, 402, 403):
        return ErrorKind.AUTH
    if status == 429:
        return ErrorKind.RATE_LIMIT
    if status == 413 or _OVERFLOW.search(body):
        return ErrorKind.OVERFLOW
    if status == 408 or status >= 500:
        return ErrorKind.SERVER
    return ErrorKind.UNSUPPORTED

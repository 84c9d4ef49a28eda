"""Cuts a response into its events. How the bytes come in chunks never changes what comes out."""

import codecs
import io


class Lines:
    """Each line that is not blank is an event."""

    def __init__(self) -> None:
        # The format is UTF-8 whatever the headers say, and only CR, LF and CRLF end a line.
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._partial_line: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        """The events that `chunk` completes."""
        return self._events(self._lines(self._decoder.decode(chunk)))

    def close(self) -> list[str]:
        """The last event, if the server left out what should end it."""
        return self._events(self._lines(self._decoder.decode(b"", final=True) + "\n"))

    def _lines(self, text: str) -> list[str]:
        *lines, rest = text.split("\n")
        if lines:
            lines[0] = "".join(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line.append(rest)
        return lines

    def _events(self, lines: list[str]) -> list[str]:
        return [line for line in lines if line.strip()]


class ServerSentEvents(Lines):
    """Gives the data of each event. Other fields are ignored."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[str] = []

    def close(self) -> list[str]:
        events = self._events(self._lines(self._decoder.decode(b"", final=True)))
        # A line with no end was cut short, but the blank one after the last event may be missing.
        return events if any(self._partial_line) else events + self._events([""])

    def _events(self, lines: list[str]) -> list[str]:
        events = []
        for line in lines:
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif not line and self._data:
                events.append("\n".join(self._data))
                self._data.clear()
        return events

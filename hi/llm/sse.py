"""Server-sent events. How the bytes are cut into chunks never changes what comes out."""

import codecs
import io


class SseParser:
    """Turns a stream of bytes into the data of its events. Other fields are ignored."""

    def __init__(self) -> None:
        # The format is UTF-8 whatever the headers say, and only CR, LF and CRLF end a line.
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._partial_line = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        """The events that `chunk` completes."""
        return self._parse(self._decoder.decode(chunk))

    def close(self) -> list[str]:
        """The last event, if the server left out the blank line after it."""
        events = self._parse(self._decoder.decode(b"", final=True))
        return events if self._partial_line else events + self._parse("\n")

    def _parse(self, text: str) -> list[str]:
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        events = []
        for line in lines:
            field, _, value = line.partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif not line and self._data:
                events.append("\n".join(self._data))
                self._data.clear()
        return events

"""Forward the processes' output, with each line prefixed by its process's label."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable

from dcompile.runner.plain import PlainText

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")
_LONGEST_LINE = 2**16
# Room for a rank's traceback, with torchrun's own after it.
_TAIL = 2**15


class Stream:
    """One process's stdout or stderr."""

    def __init__(
        self, label: str, show: Callable[[bytes], None], log: Callable[[bytes], None]
    ) -> None:
        self._prefix = f"[{label}] ".encode()
        self._show, self._log = show, log
        self._pending = b""
        self.tail = b""

    def feed(self, data: bytes) -> None:
        """Log `data`, and show the lines that it completes. Empty `data` ends the stream."""
        self._keep(data)
        text = self._pending + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        lines, self._pending = _LINE.findall(text, 0, end), text[end:]
        if self._pending and (not data or len(self._pending) > _LONGEST_LINE):
            # The decoder stops before a character of which a part is still to come.
            _, whole = codecs.utf_8_decode(self._pending, "replace", not data)
            lines.append(self._pending[:whole] + b"\n")
            self._pending = self._pending[whole:]
        self._show(b"".join(self._prefix + line for line in lines))

    def _keep(self, data: bytes) -> None:
        self._log(data)
        self.tail = (self.tail + data)[-_TAIL:]


class PlainStream(Stream):
    """A stream of which only finished, plain lines are kept and shown, so that no bar redraws."""

    def __init__(
        self, label: str, show: Callable[[bytes], None], log: Callable[[bytes], None]
    ) -> None:
        super().__init__(label, show, log)
        self.text = PlainText()

    def feed(self, data: bytes) -> None:
        self._show(b"".join(self._prefix + line for line in self._lines(data)))

    def _lines(self, data: bytes) -> list[bytes]:
        lines = self.text.feed(data)
        if lines or not data:
            self._keep(b"".join(lines))
        return lines

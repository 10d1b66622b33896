"""Pass the processes' output on, each line under its process's name."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable
from typing import BinaryIO

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")
_LONGEST_LINE = 2**16
_TAIL = 2**13


def say(message: str) -> None:
    """The runner's own voice."""
    with contextlib.suppress(OSError):
        print(f"dcompile: {message}", file=sys.stderr, flush=True)


class Stream:
    """One process's stdout or stderr."""

    def __init__(self, label: str, sink: BinaryIO, log: Callable[[bytes], None]) -> None:
        self._prefix = f"[{label}] ".encode()
        self._sink, self._log = sink, log
        self._pending = b""
        self.tail = b""

    def feed(self, data: bytes) -> None:
        """Empty `data` ends the stream."""
        self._log(data)
        self.tail = (self.tail + data)[-_TAIL:]
        text = self._pending + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        lines, self._pending = _LINE.findall(text, 0, end), text[end:]
        if self._pending and (not data or len(self._pending) > _LONGEST_LINE):
            lines.append(self._pending + b"\n")
            self._pending = b""
        # A closed pipe, as after `| head`, must not end a training run.
        with contextlib.suppress(OSError):
            self._sink.write(b"".join(self._prefix + line for line in lines))
            self._sink.flush()

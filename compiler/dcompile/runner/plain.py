"""Turn what a program draws on a terminal into plain lines, for logs and for labelled output."""

from __future__ import annotations

import re

_TOKEN = re.compile(
    rb"\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\a\x1b\n]{0,4096}(?:\a|\x1b\\)|\x1b[ -/]*[0-Z\\^-~]"
    rb"|[\x00-\x08\x0a-\x1f\x7f]"
)
_CUT_OFF = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|\][^\a\x1b\n]{0,4096}\x1b?|[ -/]*)\Z")
_NOT_WORDS = re.compile(rb"[^A-Za-z]+")
_LONGEST_LINE = 2**16
_ROWS = 200


class PlainText:
    """The lines of one stream, without escape sequences, and each as it was drawn last.

    A display of several lines moves the cursor up to draw them again. Those are given only once.
    """

    def __init__(self) -> None:
        self.line = bytearray()  # the unfinished one
        self.is_redrawn = False  # whether the cursor has returned to that line's start
        self._at_start = False
        self._held = b""
        # The letters of the rows above the cursor, and of those that it has moved up from.
        self._above: list[bytes] = []
        self._below: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes. Empty `data` ends the stream."""
        text, self._held = self._held + data, b""
        if cut := _CUT_OFF.search(text, max(0, len(text) - 4200)):
            text, self._held = text[: cut.start()], cut[0]
        lines: list[bytes] = []
        end = 0
        for token in _TOKEN.finditer(text):
            self._write(text[end : token.start()])
            end = token.end()
            if token[0] == b"\n":
                lines += self._finish()
            elif token[0] == b"\r" or token[2] == b"G":
                self._at_start = self.is_redrawn = True
            elif token[0] == b"\b":
                self._erase_a_character()
            elif token[2] in (b"A", b"F"):
                self._move_up(int(token[1][:4]) if token[1].isdigit() else 1)
            elif token[2] == b"K" and (self._at_start or token[1] == b"2"):
                self.line.clear()
        self._write(text[end:])
        if (not data and self.line.strip()) or len(self.line) > _LONGEST_LINE:
            lines += self._finish()
        return lines

    def _write(self, text: bytes) -> None:
        if text and self._at_start:
            self.line.clear()
        self._at_start &= not text
        self.line += text

    def _erase_a_character(self) -> None:
        while self.line and self.line.pop() & 0xC0 == 0x80:  # the later bytes of one in UTF-8
            pass

    def _move_up(self, rows: int) -> None:
        self.line.clear()
        for _ in range(min(rows, len(self._above))):
            self._below.append(self._above.pop())

    def _finish(self) -> list[bytes]:
        line, letters = bytes(self.line), _NOT_WORDS.sub(b"", self.line[:200])
        before = self._below.pop() if self._below else None
        is_repeated = before is not None and (before == letters or not line.strip())
        self._above.append(before if before and is_repeated else letters)
        del self._above[:-_ROWS]
        self.line.clear()
        self._at_start = self.is_redrawn = False
        return [] if is_repeated else [line + b"\n"]


def last_line(data: bytes) -> str:
    text = PlainText()
    lines = (line.strip() for line in reversed([*text.feed(data), *text.feed(b"")]))
    return next(filter(None, lines), b"").decode(errors="replace")

"""Read the user's keys one by one, and leave the terminal's settings as they were found."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import termios
from collections.abc import Callable
from typing import Any

_INPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 0, 3, 6


class Keyboard:
    """Stdin, without echo and line editing, which a process's own terminal does.

    Ctrl-C, Ctrl-\\ and Ctrl-Z stay signals to dcompile.
    """

    def __init__(self) -> None:
        self.is_open = os.isatty(0)
        self._found: list[Any] | None = None
        self._handlers: dict[int, Callable[[int, Any], Any] | int | None] = {}

    def open(self) -> None:
        if self.is_open and signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            self._handlers[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, self._suspend)
        self.read()

    def close(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._restore()
        self.is_open = False

    @property
    def is_ours(self) -> bool:
        """Return False in the background, where touching the terminal would stop the run."""
        try:
            return self.is_open and os.tcgetpgrp(0) == os.getpgrp()
        except OSError:  # it is not the controlling terminal, so no shell shares it
            return True

    def read(self, most: int = 0) -> bytes:
        """Return up to `most` bytes that were typed."""
        if not self.is_ours:
            return b""
        try:
            self._take()
            if not (most and select.select([0], [], [], 0)[0]):
                return b""
            typed = os.read(0, most)
        except (OSError, termios.error):
            typed = b""
        self.is_open = bool(typed)  # or else the terminal has hung up
        return typed

    def _take(self) -> None:
        settings = termios.tcgetattr(0)
        if self._found and not settings[_LOCAL_FLAGS] & termios.ICANON:
            return
        self._found = termios.tcgetattr(0)
        settings[_INPUT_FLAGS] &= ~termios.ICRNL
        settings[_LOCAL_FLAGS] &= ~(termios.ICANON | termios.ECHO | termios.IEXTEN)
        settings[_CHARACTERS][termios.VMIN], settings[_CHARACTERS][termios.VTIME] = 1, 0
        termios.tcsetattr(0, termios.TCSANOW, settings)

    def _restore(self) -> None:
        if self._found and self.is_ours:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._found)
        self._found = None

    def _suspend(self, number: int, frame: object) -> None:
        self._restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._suspend)

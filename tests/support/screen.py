"""Run a command on a real pseudo-terminal, and read the screen as an emulator draws it."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import termios
import uuid

import pyte

from tests.support.folder import DCOMPILE, wait_for
from tests.support.runs import marked_processes

CTRL_C, CTRL_BACKSLASH, CTRL_Z = "\x03", "\x1c", "\x1a"


class OnATerminal:
    def __init__(self, *argv, columns=100):
        self.mark, self.raw = uuid.uuid4().hex, b""
        self.screen = pyte.Screen(columns, 400)
        self._stream = pyte.ByteStream(self.screen)
        self._ours, self._theirs = os.openpty()
        self.resize(columns)
        self._settings = termios.tcgetattr(self._theirs)
        self.process = subprocess.Popen(
            # A test's runner may have been started with these signals ignored.
            ["env", "--default-signal", *argv],
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            env={**os.environ, "TEST_RUN": self.mark, "TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *unused):
        self.process.kill()
        self.process.wait()
        print("\n".join(self.lines))
        os.close(self._ours)
        os.close(self._theirs)

    def resize(self, columns):
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("4H", 400, columns, 0, 0))

    @property
    def lines(self):
        with contextlib.suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self.raw += (data := os.read(self._ours, 2**16))
                self._stream.feed(data)
        rows = (self.screen.buffer[row] for row in range(max(self.screen.buffer, default=0) + 1))
        texts = ("".join(row[x].data for x in range(self.screen.columns)) for row in rows)
        return [text.rstrip() for text in texts if text.strip()]

    @property
    def text(self):
        return "\n".join(self.lines)

    def until(self, text, count=1):
        wait_for(lambda: self.text.count(text) >= count or self.process.poll() is not None)
        assert self.text.count(text) >= count

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def end(self):
        """Its status, once it is sure that nothing is left, and that the terminal is as it was."""
        wait_for(lambda: (self.lines, self.process.poll())[1] is not None)
        wait_for(lambda: not marked_processes(self.mark), seconds=60)
        assert self.lines and not self.screen.cursor.hidden
        assert termios.tcgetattr(self._theirs) == self._settings
        return self.process.returncode


def run_on_a_terminal(*words, **options):
    return OnATerminal(*DCOMPILE, "run", "job.yaml", "--log-dir", "logs", *words, **options)

"""The shell that stands before a command, so that SIGTERM reaches its program and is awaited.

A shell dies of SIGTERM at once, which ends the container under its children. Process 1 ignores a
signal that it has no handler for. And a program that saves a checkpoint may then exit with 0.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

STOPPED = 143  # as for a death by SIGTERM

# The programs that commonly end a pipeline, and that end by themselves once their input does.
_FILTERS = "tee|cat|grep|egrep|sed|awk|gawk|cut|tr|ts|tail|gzip|logger"
_FILTER = re.compile(rf"(?:(?<!\|)\|&?|>\()\s*({_FILTERS})(?![^\s);])")
# A shell makes a background command ignore these, and all its descendants too. Bash can undo that
# by itself. Other shells need GNU's env, of 8.31 or later.
_UNDO = "trap - INT QUIT; "
_ENV = "env --default-signal=INT,QUIT"
DEFAULT_SIGNALS = f"$({_ENV} echo {_ENV} 2>/dev/null) "
_IGNORING = '{0}() ( trap "" TERM; exec {0} "$@" )'


class Guard(NamedTuple):
    """A shell that outlives SIGTERM until the program has ended, and then exits with STOPPED."""

    # Whether the signal reaches this shell alone, which has to pass it on.
    forwards: bool
    # Whether the program may be any descendant, and not just the command's own process.
    descendants: bool
    # Whether SIGUSR1 to the command's parent ends the shell with 0.
    ends_on_usr1: bool = False
    # Seconds to stay after the program, where the first node to exit has the others killed.
    lingers: int = 0

    @property
    def _is_in_background(self) -> bool:
        # A shell runs its trap during `wait`, but only after a command in the foreground.
        return self.forwards or self.ends_on_usr1

    def around(self, program: str, shell: str = "sh") -> str:
        """Return a line of POSIX sh that runs a program, which is given with its quoted words."""
        if not self._is_in_background:
            return self.line(program)
        return self.line(f"({_UNDO}exec {DEFAULT_SIGNALS * (shell != 'bash')}{program})")

    def line(self, command: str) -> str:
        """As `around`, for a command that restores its signals by itself."""
        signal = "kill 0; wait; " if self.descendants else "kill $!; wait $!; "
        on_term = f'trap "" TERM; {signal}' if self.forwards else ""
        on_term += f"sleep {self.lingers}; " if self.lingers else ""
        if self.descendants:
            # Each descendant inherits descriptor 7, so the pipe is open until the last has ended.
            command = f"{command} 7>&1 >&6 6>&-"
            if self.ends_on_usr1:
                command = f'trap "echo 0; exit" USR1; {command} & wait $!'
            reader = f'(trap "" TERM; read -r status || exit {STOPPED}; exit "$status")'
            command = f"exec 6>&1; {{ {command}; echo $?; }} | {reader}"
        elif self.ends_on_usr1:
            command = f'trap "exit 0" USR1; {command}'
        end = " & wait $!" if self._is_in_background else "; exit"
        return f"trap '{on_term}exit {STOPPED}' TERM; {command}{end}"

    def prefix(self, shell: str) -> tuple[str, ...]:
        """Return the words that go before a command's own."""
        return shell, "-c", self.around('"$@"', shell), "sh"


GUARDS = tuple(Guard(a, b, c) for a, b, c in product((True, False), repeat=3))


def unguarded(words: Sequence[str]) -> list[str]:
    """Return a command without its guard's prefix, if it has one."""
    has_one = any(tuple(words[:4]) == guard.prefix(s) for guard in GUARDS for s in ("sh", "bash"))
    return list(words[4 * has_one :])


def filter_functions(texts: Iterable[str]) -> list[str]:
    """Return functions under which the code's filters ignore SIGTERM.

    In `train | tee log`, tee would die first, and the program of its next line of output.
    """
    names = dict.fromkeys(name for text in texts for name in _FILTER.findall(text))
    return [_IGNORING.format(name) for name in names]


def without_filter_functions(script: str) -> str:
    function = re.escape(_IGNORING).replace(r"\{0\}", f"(?:{_FILTERS})")
    return re.sub(rf"{function}(; |\n *)", "", script)

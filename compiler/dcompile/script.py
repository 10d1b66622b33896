"""A node's shell script, and the forms in which platforms take it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dcompile.shell import needs_shell, read_shell
from dcompile.words import Word, is_inert, join, literal, quote, text_in, variables_in

_WIDTH = 88
_CONTROL = re.compile("[\\\\\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Code:
    """The user's own shell code."""

    text: str


@dataclass(frozen=True)
class Exec:
    """The command that replaces the shell. A long one is broken into lines between its parts."""

    parts: tuple[tuple[Word, ...], ...]

    @property
    def words(self) -> tuple[Word, ...]:
        return tuple(word for part in self.parts for word in part)


Step = str | Code | Exec  # text is a line of our own


def export(name: str, value: Word | str) -> str:
    return f"export {name}={quote(value)}"


@dataclass(frozen=True)
class Script:
    steps: tuple[Step, ...]
    user_shell: str = "bash"

    @property
    def has_user_code(self) -> bool:
        return any(isinstance(step, Code) for step in self.steps)

    @property
    def shell(self) -> str:
        """Our own lines are POSIX, so an image needs bash only for the user's."""
        return self.user_shell if self.has_user_code else "sh"

    @property
    def shell_argv(self) -> tuple[str, ...]:
        return ("bash", "-o", "pipefail", "-c") if self.shell == "bash" else ("sh", "-c")

    def text(self) -> str:
        """For a manifest: laid out for reading, with nothing of the user's that expands."""
        return "".join(_laid_out(step) + "\n" for step in self.steps)

    def argv(self) -> tuple[str, ...]:
        return (*self.shell_argv, self.text())

    def as_command(self, unavailable: set[str]) -> tuple[Word, ...]:
        """For a launcher to start. The launcher's own shell lacks the `unavailable` variables."""
        only = self.steps[0] if len(self.steps) == 1 else None
        if isinstance(only, Exec) and not any(variables_in(w) & unavailable for w in only.words):
            return only.words
        return literal(*self.shell_argv, self._compact())

    def one_line(self) -> str:
        """For a platform that takes one line of POSIX sh."""
        text = self._compact()
        if _CONTROL.search(text.replace("\\", "")):
            encoded = quote(_CONTROL.sub(_printf_escape, text))
            return f'exec {join(self.shell_argv)} "$(printf %b {encoded})"'
        if self.has_user_code:
            return f"exec {join((*self.shell_argv, text))}"
        only = self.steps[0] if len(self.steps) == 1 else None
        if isinstance(only, Exec) and not needs_shell(text_in(only.words[0]) or "eval"):
            return join(only.words)
        return text

    def _compact(self) -> str:
        lines = []
        for step in self.steps:
            closed = not isinstance(step, Code) or read_shell(step.text).simple
            lines += [_bare(step), "; " if closed else "\n"]
        return "".join(lines[:-1])


def _bare(step: Step) -> str:
    if isinstance(step, Exec):
        return f"exec {join(step.words)}"
    return step.text if isinstance(step, Code) else step


def _laid_out(step: Step) -> str:
    line = _bare(step)
    if isinstance(step, Code) and not is_inert(line):
        return f"eval {quote(line)}"
    if isinstance(step, Exec) and len(line) > _WIDTH:
        return "exec " + " \\\n  ".join(row for part in step.parts for row in _rows(part))
    return line


def _rows(words: Sequence[Word]) -> list[str]:
    """Fill lines, and keep a flag with its value."""
    chunks: list[list[str]] = []
    for word in map(quote, words):
        if not chunks or word.lstrip("'\"").startswith("-") or "=" in word:
            chunks.append([])
        chunks[-1].append(word)
    rows: list[str] = []
    for chunk in map(" ".join, chunks):
        if rows and len(rows[-1]) + len(chunk) < _WIDTH - 8:
            rows[-1] += " " + chunk
        else:
            rows.append(chunk)
    return rows


def _printf_escape(found: re.Match[str]) -> str:
    short = {"\\": "\\\\", "\n": "\\n"}
    return short.get(found[0]) or "".join(f"\\0{byte:03o}" for byte in found[0].encode())

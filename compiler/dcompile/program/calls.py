"""Find the programs that a job's command runs, with their words and their scripts."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from dcompile.diagnostics.problems import Key, Problem
from dcompile.job import Job
from dcompile.shell.launchers import PYTHON, runs_a_program
from dcompile.shell.parse import ASSIGNMENT, KEYWORDS, read_shell
from dcompile.shell.words import RESERVED

_COMMAND: Key = ("command",)
_CODE_DIR = re.compile(r"\$(CODE_DIR|\{CODE_DIR\})(?=/|\Z)")
_PATTERN = re.compile(r"[*?\[`]|\{.*(,|\.\.).*\}|\A[<>]\(")
# Python's options that take no value.
_SWITCHES = re.compile(r"-[bBdEiIOPqsSuvx]+|-[WX].+")


class Known(Enum):
    """How much of a word is known before the job runs."""

    TEXT = "all of it"
    ONE_WORD = "that it is one word"
    NOTHING = "it may be any number of words"


class Word(NamedTuple):
    """A word of a command, with the key that it came from."""

    text: str
    key: Key
    known: Known = Known.TEXT

    def problem(self, rule: str, message: str, hint: str | None, *related: Key) -> Problem:
        return Problem(rule, self.key, message, hint, related, near=self.text or None)


class Call(NamedTuple):
    """One simple command, without the variables that are set before it."""

    words: tuple[Word, ...]
    # Whether no condition leads to it.
    always: bool
    # The files that may be its script, relative to the code, and the index of the script's word.
    scripts: tuple[str, ...] = ()
    at: int = 0

    @property
    def arguments(self) -> tuple[Word, ...]:
        return self.words[self.at + 1 :]


def calls_of(job: Job) -> list[Call]:
    args = tuple(Word(text, key, _of_arg(text)) for text, key in job.args)
    setup = tuple(line.text for line in job.setup)
    found = _calls(job.command, setup, job.shell, job.workdir)
    return [
        call._replace(words=call.words[:at] + args + call.words[at:]) if at else call
        for call, at in found
    ]


def _of_arg(text: str) -> Known:
    return Known.ONE_WORD if "$" in text else Known.TEXT


@lru_cache(maxsize=256)  # a project's jobs share their commands
def _calls(
    command: str | tuple[str, ...], setup: tuple[str, ...], shell: str, workdir: str | None
) -> list[tuple[Call, int]]:
    """Return each call of the command, and the index at which it takes `args`, or 0."""
    folder: str | None = "."
    for call in (call for line in setup for call in read_shell(line, shell).reached()):
        folder = _after(call.words, folder, workdir)
    found = []
    for words, always, at in _commands(command, shell):
        folder = _after([word.text for word in words], folder, workdir)
        names, index = _script([word.text for word in words[: at or None]])
        paths = tuple(filter(None, (_in_code(name, folder, workdir) for name in names)))
        found.append((Call(words, always, paths, index), at))
    return found


def _commands(
    command: str | tuple[str, ...], shell: str
) -> Iterator[tuple[tuple[Word, ...], bool, int]]:
    if not isinstance(command, str):
        listed = (Word(text, (*_COMMAND, i), _of_arg(text)) for i, text in enumerate(command))
        yield tuple(listed), True, len(command)
        return
    code = read_shell(command, shell)
    for call in code.reached() if code.exact and not code.fault else ():
        texts = list(call.words)
        while texts and (texts[0] in KEYWORDS or ASSIGNMENT.match(texts[0])):
            del texts[0]
        at = len(texts) if code.simple and not code.uses_args else 0
        if code.uses_args and not call.function and "$@" in texts[1:] and "shift" not in command:
            at = texts.index("$@")
            del texts[at]
        if texts:
            words = tuple(Word(t, _COMMAND, _of_shell(t, t in code.expanding)) for t in texts)
            yield words, call.always, at


def _of_shell(text: str, expands: bool) -> Known:
    if _PATTERN.search(text):
        return Known.NOTHING
    if not expands:
        return Known.TEXT
    names = re.findall(r"\$\{?(\w*)", text)
    return Known.ONE_WORD if all(name in RESERVED for name in names) else Known.NOTHING


def _after(words: Sequence[str], folder: str | None, workdir: str | None) -> str | None:
    """Return the working folder after a command, or None if it is not known to be in the code."""
    if words[0] not in ("cd", "pushd", "popd"):
        return folder
    return _in_code(words[1], folder, workdir) if len(words) == 2 and words[1] != "-" else None


def _in_code(path: str, folder: str | None, workdir: str | None) -> str | None:
    """Return a path relative to the code, taking that for what the image has in `workdir`."""
    if found := _CODE_DIR.match(path):
        folder, path = ".", "." + path[found.end() :]
    elif workdir and workdir != "/" and f"{path}/".startswith(workdir.rstrip("/") + "/"):
        folder, path = ".", "." + path[len(workdir.rstrip("/")) :]
    if folder is None or re.search(r"\A[/~]|[$`]", path):
        return None
    return posixpath.normpath(posixpath.join(folder, path))


def _script(words: Sequence[str]) -> tuple[tuple[str, ...], int]:
    """Return the files that a command may run as a Python script, and the index of that word."""
    if not (words[0].endswith(".py") or runs_a_program(words)):
        return (), 0
    is_python = False
    for index, word in enumerate(words):
        before = words[index - 1] if index else ""
        if before in ("-m", "--module") and re.fullmatch(r"\w+(\.\w+)*", word):
            if word != "mpi4py" and not runs_a_program(["python", "-m", word], launcher=True):
                stem = word.replace(".", "/")
                return (f"{stem}/__main__.py", f"{stem}.py"), index
            is_python = word == "mpi4py"
        elif word.endswith(".py") and not word.startswith("-"):
            return (word,), index
        elif PYTHON.fullmatch(word.rpartition("/")[2]):
            is_python = True
        elif is_python and not (word == "-m" or _SWITCHES.fullmatch(word)):
            if word not in ("-W", "-X") and before not in ("-W", "-X"):
                break
        elif word in ("--no_python", "--no-python", "bash", "sh") or word.endswith(".sh"):
            break
    return (), 0


class Setting(NamedTuple):
    """An option's value, which is "true" for a bare flag, and the word that holds it."""

    value: str
    word: Word

    @property
    def number(self) -> int | None:
        return int(self.value) if re.fullmatch("[0-9]{1,9}", self.value) else None


def settings(words: Sequence[Word]) -> dict[str, Setting]:
    """Return `--a-b 1`, `--a_b=1` and Hydra's `+a_b=1` alike, under the name `a_b`."""
    found, name = {}, ""
    for word in words:
        text = word.text
        if name and not text.startswith("--"):
            found[name], name = Setting(text, word), ""
        elif "=" in text:
            name, _, value = text.partition("=")
            found[name.lstrip("+-").replace("-", "_")], name = Setting(value, word), ""
        elif text.startswith("--"):
            name = text[2:].replace("-", "_")
            found[name] = Setting("true", word)
    return found

"""Follow the working folder and a few variables from one command of a job to the next."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from dcompile.diagnostics.problems import Key
from dcompile.job import Arg
from dcompile.program.flow import Scope, Step
from dcompile.program.known_stacks import VARIABLES
from dcompile.program.wrappers import Wrapped

# The value of a variable that is removed, or that may have one of several values.
_UNKNOWN = "$"
MOVES = ("cd", "pushd", "popd")
_CODE_DIR = re.compile(r"\$(CODE_DIR|\{CODE_DIR\})(?=/|\Z)")


class Surroundings(NamedTuple):
    """What the commands so far have left for the next one."""

    # Relative to the code, or None if it is not known to be in the code.
    folder: str | None
    # Those of `known_stacks.VARIABLES` that were changed, each with the key that did so.
    variables: Mapping[str, Arg]
    # The folder holds only inside these branches.
    branches: tuple[Scope, ...] = ()


class Shell:
    """One shell, which runs a job's setup and then its command."""

    def __init__(self, workdir: str | None) -> None:
        self._workdir = workdir
        self._by_subshell: dict[tuple[Scope, ...], Surroundings] = {(): Surroundings(".", {})}
        self._previous = ""
        # Whether a branch may have ended the shell without a failure.
        self._may_have_left = False

    def is_sure_to_run(self, step: Step) -> bool:
        return not (step.branches or self._may_have_left)

    def surroundings(
        self, subshells: tuple[Scope, ...] = (), branches: tuple[Scope, ...] = ()
    ) -> Surroundings:
        outwards = (subshells[:depth] for depth in range(len(subshells), -1, -1))
        now = next(self._by_subshell[each] for each in outwards if each in self._by_subshell)
        is_inside = branches[: len(now.branches)] == now.branches
        return now if is_inside else now._replace(folder=None, branches=())

    def run(self, step: Step, key: Key) -> Surroundings:
        """Note what the command changes, and return what its own program finds."""
        subshells, branches, start = step.subshells, step.branches, step.start
        now, is_sure = self.surroundings(subshells, branches), self.is_sure_to_run(step)
        prefix, (program, *words) = step.call.words[:start], step.call.words[start:] or [""]
        if program in MOVES:
            is_plain = len(words) == 1 and words[0] != "-"
            folder = in_code(words[0], now.folder, self._workdir) if is_plain else None
            self._by_subshell[subshells] = now._replace(folder=folder, branches=branches)
        elif program in ("", "export", "unset", "declare", "typeset", "local"):
            is_known = is_sure and program == "export" and "-n" not in words
            self._by_subshell[subshells] = _with(now, [*prefix, *words], key, is_known)
        # `cd a || exit` passes a failure on.
        leaves = program == "exit" and (words == ["0"] or not (words or self._previous == "cd"))
        self._may_have_left |= bool(branches) and (leaves or (program == "exec" and bool(words)))
        self._previous = program
        return _with(now, prefix, key, is_sure)


def _with(now: Surroundings, words: list[str], key: Key, is_known: bool) -> Surroundings:
    changed = {
        name: Arg(value if is_known and equals else _UNKNOWN, key)
        for name, equals, value in (word.partition("=") for word in words)
        if name in VARIABLES
    }
    return now._replace(variables={**now.variables, **changed}) if changed else now


def inside(
    now: Surroundings, wrapped: Wrapped, key: Key, workdir: str | None, is_sure: bool
) -> Surroundings:
    """Return what the program behind some wrappers finds."""
    folder = now.folder
    for each in wrapped.folders:
        folder = each and in_code(each, folder, workdir)
    cleared = VARIABLES if wrapped.clears_variables else ()
    words = [n if value is None else f"{n}={value}" for n, value in wrapped.variables.items()]
    return _with(now._replace(folder=folder), [*cleared, *words], key, is_sure)


def in_code(path: str, folder: str | None, workdir: str | None) -> str | None:
    """Return a path relative to the code, taking that for what the image has in `workdir`."""
    if found := _CODE_DIR.match(path):
        folder, path = ".", "." + path[found.end() :]
    elif workdir and workdir != "/" and f"{path}/".startswith(workdir.rstrip("/") + "/"):
        folder, path = ".", "." + path[len(workdir.rstrip("/")) :]
    if folder is None or re.search(r"\A[/~]|[$`]", path):
        return None
    return posixpath.normpath(posixpath.join(folder, path))

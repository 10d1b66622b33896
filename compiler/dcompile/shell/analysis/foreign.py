"""Split a hand-written script into setup, launcher and command, or else keep it whole."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from dcompile.shell.analysis.launcher_line import Launched, take_apart
from dcompile.shell.analysis.parsed import ParsedScript, assignment, entered, exported, unwrapped
from dcompile.shell.analysis.statements import (
    SEQUENCE,
    Statement,
    plain_text,
    source_of,
    statements,
    typed,
)
from dcompile.shell.analysis.variables import Variables
from dcompile.shell.launchers import launcher_in
from dcompile.shell.parse import ASSIGNMENT, needs_shell, read_shell
from dcompile.shell.script import export
from dcompile.shell.words import RESERVED, Var, Word, text_in, variables_in

# A launcher gives these another value in its processes than they had in the script.
_PER_PROCESS = {"RANK", "WORLD_SIZE", "LOCAL_RANK"}
# Every platform collects both streams, so joining them changes nothing.
_JOINS_STREAMS = re.compile(r"[ \t]+2>&1\s*\Z")
_ON_PATH = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/conda/bin")
# What a login shell does first.
LOGIN_PROFILES = "for f in /etc/profile ~/.profile; do [ ! -r $f ] || . $f || true; done"
_OPTIONS = re.compile(r"set( -[euxv]*(o pipefail)?)+")


def read_foreign(line: str, env: Mapping[str, Word], mounts: Collection[str]) -> ParsedScript:
    shell, script, letters = unwrapped(line)
    run = statements(_JOINS_STREAMS.sub("", script)) or []
    launchers = [*filter(None, map(launcher_in, read_shell(script).commands))]
    found = None
    if run and _ends_in_a_program(run) and len(launchers) <= 1:
        found = _launched(run, env, mounts) or (None if launchers else _unlaunched(run, mounts))
    if found is None:
        found = ParsedScript(whole=launchers[0] if launchers else None)
        if script.strip():
            strict = "".join(letter for letter in "eu" if letter in letters)
            found.code = (f"set -{strict}\n" if strict else "") + read_shell(script).text.lstrip()
    if shell == "sh":
        found.shell = shell
    if "l" in letters:
        found.setup.insert(0, LOGIN_PROFILES)
    return found


def _without_exec(words: Sequence[str]) -> Sequence[str]:
    return words[1:] if len(words) > 1 and words[0] == "exec" else words


def _ends_in_a_program(run: Sequence[Statement]) -> bool:
    """Return whether the last statement is only words, and always runs."""
    *before, last = run
    follows = not before or before[-1].operator in (*SEQUENCE, "&")
    nested = sum(each.nesting for each in before)
    return follows and not nested and last.plain and last.operator in SEQUENCE


def _unlaunched(run: list[Statement], mounts: Collection[str]) -> ParsedScript | None:
    """Parse a script of one program, preceded only by what `env` and `workdir` can express."""
    found = ParsedScript(words=list(_without_exec(run[-1].words)))
    if _lift(run[:-1], found, mounts) or not found.words or needs_shell(found.words[0]):
        return None
    return found


def _launched(
    run: list[Statement], env: Mapping[str, Word], mounts: Collection[str]
) -> ParsedScript | None:
    """Parse a script of setup steps and one launcher, or return None if it is not that."""
    *before, last = run
    variables = Variables(before, env)
    words = list(_without_exec(last.words))
    words = words[1:] if words[:1] == ["env"] else words
    prefix = [assignment(raw) for raw in takewhile(ASSIGNMENT.match, words)]
    words = [word for raw in words[len(prefix) :] for word in variables.spelled_out(raw)]
    own = dict(filter(None, prefix))
    launched = take_apart(words, variables.values | own) if words and all(prefix) else None
    if not launched or not _is_same_per_process(
        launched.program, variables.local | {*own}, {*words}
    ):
        return None
    found = ParsedScript(launched=launched)
    used = {name for word in own.values() for name in variables_in(word)}
    spelled = " ".join(raw for raw in last.words if not variables_in(typed(raw) or ()) & used)
    found.setup = _lines(_lift(variables.still_needed(before, spelled), found, mounts))
    _export(own | launched.env, found, mounts)
    _find_launcher(words[0], launched, found, text_in({**env, **found.env}.get("PATH", ())))
    inner_shell, inner, letters = unwrapped(" ".join(launched.program))
    if inner_shell and letters == "c":
        found.code = inner.strip()
    else:
        found.words = launched.program
    return found


def _export(env: Mapping[str, Word], found: ParsedScript, mounts: Collection[str]) -> None:
    """Add the launcher's own variables, so that they win over any value that `setup` gives them."""
    assigned = set(re.findall(r"\b(\w+)\+?=", "\n".join(found.setup)))
    for name, word in env.items():
        settled = _only_uses(word, mounts) and name not in assigned
        if settled or name in RESERVED:
            found.env[name] = word
        else:
            found.setup.append(export(name, word))


def _only_uses(word: Word, names: Collection[str]) -> bool:
    return all(name in names for name in variables_in(word))


def _find_launcher(raw: str, launched: Launched, found: ParsedScript, path: str | None) -> None:
    """Put the launcher's folder on PATH, or warn, since dcompile calls it by its bare name."""
    folder, _, name = (plain_text(raw) or "").rpartition("/")
    if folder in _ON_PATH or folder == (path or "").partition(":")[0]:
        return
    if path:
        found.env["PATH"] = (f"{folder}:{path}",)
    elif launched.framework == "mpi":
        # setup runs after mpirun has started.
        launched.notes.append(f"{name} is looked up in PATH, and no longer taken from {folder}")
    else:
        found.setup.append(export("PATH", (f"{folder}:", Var("PATH"))))


def _lift(before: list[Statement], found: ParsedScript, mounts: Collection[str]) -> list[Statement]:
    """Move leading exports to `env` and a `cd` to `workdir`, and return the statements after."""
    for index, statement in enumerate(before):
        pair, folder = exported(statement), entered(statement)
        if statement.operator not in SEQUENCE:
            return before[index:]
        if pair and (_only_uses(pair[1], mounts) or pair[0] in RESERVED):
            found.env[pair[0]] = pair[1]
        elif folder:
            found.workdir = folder
        elif not _OPTIONS.fullmatch(" ".join(statement.words)):
            return before[index:]
    return []


def _is_same_per_process(program: Sequence[str], local: set[str], line: set[str]) -> bool:
    """Return whether the words mean the same in each process as they did in the script."""
    written = [typed(raw) or () for raw in program if raw in line]
    names = {name for word in written for name in variables_in(word)}
    computed = any(typed(raw) is None and re.search("[$`]", raw) for raw in program)
    return not (names & (local | _PER_PROCESS) or computed)


def _sets_reserved(statement: Statement) -> bool:
    """Return whether the statement only assigns a reserved variable, such as MASTER_ADDR.

    Left in `setup`, it would point dcompile's launcher at the old platform's hosts.
    """
    words = [word for word in statement.words if word != "export"]
    return len(words) == 1 and "=" in words[0] and words[0].partition("=")[0] in RESERVED


def _lines(run: Sequence[Statement]) -> list[str]:
    """Return the statements as items of `setup`, one for each where they are a plain sequence.

    They are split because `set -e` does not stop at a failure in `a && b`.
    """
    if all(each.operator in SEQUENCE and not each.nesting for each in run):
        return [each.text for each in run if not _sets_reserved(each)]
    return [source_of(run)]

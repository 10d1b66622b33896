"""See through a script that a person wrote, or else keep it whole."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from dcompile.importers.launch import take_apart
from dcompile.importers.run import Run, assignment, entered, exported, unwrapped
from dcompile.importers.statements import Statement, source_of, statements, typed
from dcompile.launchers import launcher_in
from dcompile.shell import ASSIGNMENT, needs_shell, read_shell
from dcompile.words import RESERVED, Word, variables_in

_SEQUENCE = (";", "\n", "&&")
# A launcher gives these another value in its processes than they had in the script.
_PER_PROCESS = re.compile(r"\$\{?(RANK|WORLD_SIZE|LOCAL_RANK)\b")
_OPTIONS = re.compile(r"set( -[euxv]*(o pipefail)?)+")


def read_foreign(line: str, env: Mapping[str, Word], mounts: Collection[str]) -> Run:
    shell, script, letters = unwrapped(line)
    run = statements(script) or []
    launchers = [*filter(None, map(launcher_in, read_shell(script).commands))]
    found = _launched(run, env, mounts) if run and len(launchers) <= 1 else None
    if found is None:
        found = Run(whole=launchers[0] if launchers else None)
        if len(run) == 1 and _is_program(run[0]) and not launchers:
            found.words = list(_without_exec(run[0].words))
        elif script.strip():
            strict = "".join(letter for letter in "eu" if letter in letters)
            found.code = (f"set -{strict}\n" if strict else "") + script.strip()
    if shell == "sh":
        found.shell = shell
    if "l" in letters:
        found.setup.insert(
            0, "for f in /etc/profile ~/.profile; do [ ! -r $f ] || . $f || true; done"
        )
    return found


def _without_exec(words: Sequence[str]) -> Sequence[str]:
    return words[1:] if len(words) > 1 and words[0] == "exec" else words


def _is_program(statement: Statement) -> bool:
    words = _without_exec(statement.words)
    ends = statement.operator in _SEQUENCE
    return ends and statement.plain and bool(words) and not needs_shell(words[0])


def _launched(run: list[Statement], env: Mapping[str, Word], mounts: Collection[str]) -> Run | None:
    """The script as preparation and one launcher, which must be its last, unconditional step."""
    *before, last = run
    depth = sum(each.nesting for each in before)
    if depth or not last.plain or last.operator not in _SEQUENCE:
        return None
    if before and before[-1].operator not in (*_SEQUENCE, "&"):
        return None
    found = Run()
    before = _lift(before, found, mounts)
    words = list(_without_exec(last.words))
    words = words[1:] if words[:1] == ["env"] else words
    while words and ASSIGNMENT.match(words[0]):
        pair = assignment(words.pop(0))
        if not pair or not variables_in(pair[1]) <= {*mounts}:
            return None
        found.env[pair[0]] = pair[1]
    assigned = [assignment(w) for each in before for w in each.words if ASSIGNMENT.match(w)]
    known = {**env, **found.env, **dict(filter(None, assigned))}
    found.launched = take_apart(words, known) if words else None
    if not found.launched or not _travels(found.launched.program, before, words):
        return None
    found.setup = _lines(before)
    inner_shell, inner, letters = unwrapped(" ".join(found.launched.program))
    if inner_shell and letters == "c":
        found.code = inner.strip()
    else:
        found.words = found.launched.program
    return found


def _lift(before: list[Statement], found: Run, mounts: Collection[str]) -> list[Statement]:
    """Leading exports become `env`, and a `cd` becomes `workdir`. Returns what follows them."""
    for index, statement in enumerate(before):
        pair, folder = exported(statement), entered(statement)
        if statement.operator not in _SEQUENCE:
            return before[index:]
        if pair and (variables_in(pair[1]) <= {*mounts} or pair[0] in RESERVED):
            found.env[pair[0]] = pair[1]
        elif folder:
            found.workdir = folder
        elif not _OPTIONS.fullmatch(" ".join(statement.words)):
            return before[index:]
    return []


def _travels(program: Sequence[str], before: Sequence[Statement], line: Sequence[str]) -> bool:
    """Whether the words mean the same in each process as they did in the script."""
    names = {name for raw in program for name in variables_in(typed(raw) or ())}
    exports = {w.partition("=")[0] for s in before if s.words[:1] == ("export",) for w in s.words}
    local = {w.partition("=")[0] for s in before for w in s.words if ASSIGNMENT.match(w)} - exports
    written = [raw for raw in program if raw in line and not raw.startswith("'")]
    return not (
        names & local
        or any(_PER_PROCESS.search(raw) for raw in written)
        or any(typed(raw) is None and re.search("[$`]", raw) for raw in program)
    )


def _sets_wiring(statement: Statement) -> bool:
    """Left in `setup`, it would point dcompile's launcher at the old platform's hosts."""
    words = [word for word in statement.words if word != "export"]
    return len(words) == 1 and "=" in words[0] and words[0].partition("=")[0] in RESERVED


def _lines(run: Sequence[Statement]) -> list[str]:
    """One item for each step, since `set -e` does not stop at a failure in `a && b`."""
    if all(each.operator in _SEQUENCE and not each.nesting for each in run):
        return [each.text for each in run if not _sets_wiring(each)]
    return [source_of(run)]

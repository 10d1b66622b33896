"""Substitute a script's own variables into its launcher's line, where their values are certain."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from dcompile.diagnostics.credentials import is_credential
from dcompile.shell.analysis.parsed import assignment
from dcompile.shell.analysis.statements import SEQUENCE, Statement, typed
from dcompile.shell.words import RESERVED, Var, Word, merged_word, quote, text_in, variables_in

_ASSIGNS = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)
_TAKE_NAMES = ("for", "read", "unset")
_SPLITS = re.compile(r"[\s*?\[]")
# The reserved variables that may be inlined. The others name the old platform's hosts and ranks.
_COUNTS = ("NNODES", "NPROC_PER_NODE")


class Variables:
    """A script's variables after some statements. `local` names those that are not exported."""

    def __init__(self, run: Sequence[Statement], env: Mapping[str, Word]) -> None:
        self.values: dict[str, Word] = {}
        # For each variable, the variables whose values refer to it.
        self._users: dict[str, set[str]] = {}
        for name, value in env.items():
            self._set(name, value)
        exported = {w.partition("=")[0] for s in run if s.words[:1] == ("export",) for w in s.words}
        self.local = {name for each in run for name in _set_by(each)} - exported - {*env}
        depth, always = 0, True
        for statement in run:
            ends = statement.operator in SEQUENCE
            self._follow(statement, certain=always and ends and not depth)
            depth, always = depth + statement.nesting, ends

    def _follow(self, statement: Statement, certain: bool) -> None:
        pairs = _assignments(statement) if certain else {}
        for name in _set_by(statement):
            value = self.resolved(pairs[name]) if name in pairs else None
            self.values.pop(name, None)
            if value:
                self._set(name, value)
            for user in self._users.pop(name, ()):
                if name in variables_in(self.values.get(user, ())):
                    del self.values[user]

    def _set(self, name: str, value: Word) -> None:
        self.values[name] = value
        for used in variables_in(value):
            self._users.setdefault(used, set()).add(name)

    def _is_inlined(self, name: str) -> bool:
        portable = name not in RESERVED or name in _COUNTS
        if not (portable and name in self.local and name in self.values):
            return False
        # Without its name, nothing might show that a value is a credential.
        return not is_credential(name, text_in(self.values[name]) or "")

    def resolved(self, word: Word) -> Word:
        return merged_word(
            piece
            for part in word
            for piece in (
                self.values[part.name]
                if isinstance(part, Var) and self._is_inlined(part.name)
                else (part,)
            )
        )

    def spelled_out(self, raw: str) -> list[str]:
        """Return the words that the shell makes of `raw`, with the local variables filled in."""
        word = typed(raw)
        if word is None or (value := self.resolved(word)) == word:
            return [raw]
        text = "".join(part for part in value if isinstance(part, str))
        if re.fullmatch(r"\$\w+|\$\{\w+\}", raw) and not re.search(r"[*?\[]", text):
            return list(_fields(value))
        quoted = re.fullmatch(r'[\w=-]*"[^"]*"', raw)
        return [quote(value) if quoted or not _SPLITS.search(text) else raw]

    def still_needed(self, run: Sequence[Statement], line: str) -> list[Statement]:
        """Return the statements, less the assignments that were only needed to fill in `line`."""
        if any(each.words[:2] == ("set", "-a") for each in run):
            return list(run)
        kept: list[Statement] = []
        in_line, in_kept = mentioned(line), set[str]()
        for statement in reversed(run):
            names = _assignments(statement)
            if names and all(
                self._is_inlined(n) and n in in_line and n not in in_kept for n in names
            ):
                in_line |= mentioned(statement.text)
            else:
                kept.append(statement)
                in_kept |= mentioned(statement.text)
        return kept[::-1]


def mentioned(code: str) -> set[str]:
    """Return the variables that the code uses, also in arithmetic, where a name needs no `$`."""
    arithmetic = " ".join(re.findall(r"\(\(.*", code))
    return {*re.findall(r"\$\{?(\w+)", code), *re.findall(r"\w+", arithmetic)}


def _set_by(statement: Statement) -> list[str]:
    if statement.words and statement.words[0] in _TAKE_NAMES:
        return list(statement.words[1:])
    return [found[1] for word in statement.words if (found := _ASSIGNS.match(word))]


def _assignments(statement: Statement) -> dict[str, Word]:
    """Return the statement's assignments, or none if it does anything else as well."""
    pairs = [assignment(raw) for raw in statement.words[statement.words[:1] == ("export",) :]]
    return dict(filter(None, pairs)) if statement.plain and all(pairs) else {}


def _fields(value: Word) -> Iterator[str]:
    fields: list[list[str | Var]] = [[]]
    for part in value:
        first, *more = re.split(r"\s+", part) if isinstance(part, str) else [part]
        fields[-1].append(first)
        fields += ([piece] for piece in more)
    for word in (merged_word(parts) for parts in fields if any(parts)):
        # Alone and unquoted, a variable may be empty or several words, as it was in the script.
        yield f"${word[0].name}" if len(word) == 1 and isinstance(word[0], Var) else quote(word)

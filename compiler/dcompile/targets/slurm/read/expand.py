"""Fill a batch script's own variables and arrays into its last command, where they are certain."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dcompile.shell.analysis.commands import Command
from dcompile.shell.analysis.statements import statements, typed
from dcompile.shell.analysis.variables import Variables, mentioned
from dcompile.shell.words import Var

# These are exported already, so an assignment reaches the program too.
_INHERITED = {"HOME", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "CUDA_VISIBLE_DEVICES"}
_OF_A_COMMAND = re.compile(r"(?i)cmd|command|launch|args|run|script|program|options|params")
_ARRAY = re.compile(r'"?\$\{(\w+)\[[@*]\]\}"?')


class Expander:
    """The words of a command, with what the commands before it have set."""

    def __init__(self, before: Sequence[Command], words: Sequence[str]) -> None:
        self._before = before
        self._variables = Variables([each for command in before for each in command.run], {})
        # A script often exports the parts of its command line, although only srun needs them.
        self._parts = {
            name
            for name, value in self._variables.values.items()
            if re.match(r"\s*\S+\s+\S", "".join(p if isinstance(p, str) else "x" for p in value))
            and _OF_A_COMMAND.search(name)
            and name in self._reached(words)
        }
        run = [each for command in self.unexported(before) for each in command.run]
        self._variables = Variables(run, {})
        self.inlined = set(self._variables.local) & self._reached(words) - _INHERITED
        self.words = [word for raw in words for word in self._expanded(raw)]

    def _reached(self, words: Sequence[str]) -> set[str]:
        """Return the variables that the words use, and those that their values do."""
        names = mentioned(" ".join(words))
        for command in reversed(self._before):
            if command.assignment and command.assignment[0] in names:
                names |= mentioned(command.assignment[1])
        return names

    def unexported(self, before: Sequence[Command]) -> list[Command]:
        return [
            each.rewritten(each.text.removeprefix("export").lstrip())
            if each.assignment and each.assignment[0] in self._parts
            else each
            for each in before
        ]

    def _expanded(self, raw: str) -> Iterator[str]:
        found = _ARRAY.fullmatch(raw)
        setters = [
            c for c in self._before if found and re.search(rf"\b{found[1]}(\+?=|\[)", c.text)
        ]
        value = setters[0].assignment[1] if len(setters) == 1 and setters[0].assignment else ""
        items = statements(value[1:-1]) if value.startswith("(") else None
        for each in [raw] if items is None else [word for item in items for word in item.words]:
            yield from self._variables.spelled_out(each)

    def text(self, raw: str) -> str:
        """Return a word without its quotes, and with the exported variables filled in too."""
        return self._filled(typed(raw) or (raw,), 5)

    def _filled(self, word: Sequence[str | Var], depth: int) -> str:
        values = self._variables.values if depth else {}
        return "".join(
            part
            if isinstance(part, str)
            else self._filled(values[part.name], depth - 1)
            if part.name in values
            else f"${{{part.name}}}"
            for part in word
        )

    def script_of(self, words: Sequence[str]) -> str | None:
        """Return the script of `bash -c SCRIPT`, as the second shell gets it."""
        is_shell = len(words) == 3 and words[0].rpartition("/")[2] in ("bash", "sh")
        word = typed(words[2]) if is_shell and words[1] == "-c" else None
        if word is None:
            return None
        parts = self._variables.resolved(word)
        # The second shell reads such a value as code, and the first would only split it.
        if parts and isinstance(parts[0], Var):
            return None
        script = "".join(p if isinstance(p, str) else f"${{{p.name}}}" for p in parts).strip()
        # In a job, each ${ needs a backslash.
        return re.sub(r"\$\{(\w+)\}(?!\w)", r"$\1", script) if "'" not in script else script

    def may_be_options(self, raw: str) -> bool:
        """Return whether a word is a variable that is not known to start with a program's name."""
        found = re.fullmatch(r'"?\$\{?(\w+)(\[[@*]\])?\}?"?', raw)
        values = [each.assignment for each in self._before if each.assignment]
        is_program = (
            found and n == found[1] and re.match(r"""["'(]?[\w/.]""", v) for n, v in values
        )
        return bool(found) and not any(is_program)

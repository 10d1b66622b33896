"""Cut a script into top-level commands, and give it dcompile's variables for a platform's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dcompile.shell.analysis.statements import Statement, source_of, statements
from dcompile.shell.analysis.variables import mentioned

_ASSIGNED = re.compile(r"(?s)(export +|declare +-a +)?([A-Za-z_]\w*)=(.*)")
_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*")
_FIRST = re.compile(r"""head +(-n *1|-1)\b|\[0\]|sed +-n +['"]?1p|NR *== *1\b""")
_COUNT = re.compile(r"wc +-[lw]\b|\$\{#")
_FILTERS = re.compile(r"\| *(tail|tac|sort|shuf|grep)\b")
_COMPUTED = re.compile(
    r'(?s)"?(\$\((?!\().*\)|\$\{[^}]*\}|`.*`)"?(?P<suffix>(?:[\w:./-]|\$\w|\$\{\w+\})*)"?'
)
_LOOKS_UP = re.compile(r"\b(getent|nslookup|dig|host|srun|ssh)\b")


class Command(NamedTuple):
    """A top-level command, with all that `&&`, a pipe or a block joins to it."""

    text: str  # without the comments above it
    run: tuple[Statement, ...]
    start: int  # in the script

    @property
    def words(self) -> tuple[str, ...]:
        """Return the words of a command that is nothing else, or none."""
        [first, *rest] = self.run
        return () if rest or not first.plain or first.operator == "&" else first.words

    @property
    def assignment(self) -> tuple[str, str] | None:
        """Return the name and the raw value, if the command only sets one variable."""
        found = _ASSIGNED.fullmatch(" ".join(self.words))
        is_one = found and self.words[-1].startswith(f"{found[2]}=")
        return (found[2], found[3]) if found and is_one else None

    def with_value(self, raw: str) -> Command:
        """Return the assignment with another value."""
        return self.rewritten(f"{self.text.partition('=')[0]}={raw}")

    def rewritten(self, text: str) -> Command:
        """Return another command at the same place in the file."""
        [other] = top_level(text) or [self]
        return other._replace(start=self.start)


def top_level(script: str) -> list[Command] | None:
    """Return the script's commands, or None if it cannot be cut safely."""
    run = statements(script)
    if run is None:
        return None
    found: list[Command] = []
    part: list[Statement] = []
    depth = 0
    for each in run:
        part.append(each)
        is_function = any(word.endswith("{") and word != "{" for word in each.words[:2])
        depth += each.nesting + (is_function or each.words[:1] == ("function",))
        if depth == 0 and each.operator in (";", "\n", "&", ")"):
            comments = _COMMENTS.match(script, part[0].start)
            start = comments.end() if comments else part[0].start
            text = _COMMENTS.sub("", source_of(part), count=1)
            found.append(Command(text, tuple(part), start))
            part = []
    return None if part else found


def renamed(script: str, names: Mapping[str, str]) -> str:
    """Replace each variable by another, or by a number, wherever the script reads it."""

    def replacement(found: re.Match[str]) -> str:
        new = names[found["braced"] or found["plain"] or found["bare"]]
        if new.isdecimal() or found["bare"]:
            return new
        return f"{found['escape']}${{{new}}}" if found["braced"] else f"{found['escape']}${new}"

    name = "|".join(names)
    # Such a variable is always set, so a default for it is never used.
    read = rf"\$\{{(?P<braced>{name})(?::?-[\w.]*)?\}}|\$(?P<plain>{name})\b"
    in_arithmetic = rf"(?<![\w${{])(?P<bare>{name})\b(?=[^\n=]*\)\))"
    return re.sub(rf"(?P<escape>\\?)(?:{read})|{in_arithmetic}", replacement, script)


def with_head(commands: Sequence[Command], nodes: str, head: str) -> list[Command]:
    """Replace the lines that find the first node, or count the nodes, by dcompile's variables.

    `nodes` is a pattern for code that lists all nodes, and `head` for code that names the first.
    """
    lists: set[str] = set()
    heads = {"MASTER_ADDR"}
    found = []
    for command in commands:
        name, value = command.assignment or ("", "")
        used = mentioned(value.replace("${#", "${"))
        is_of_list = bool(re.search(nodes, value) or used & lists) and not _FILTERS.search(value)
        computed = _COMPUTED.fullmatch(value)
        is_first = is_of_list and _FIRST.search(value)
        if re.fullmatch(head, value) or (
            computed and (is_first or (used & heads and _LOOKS_UP.search(value)))
        ):
            suffix = computed["suffix"] if computed else ""
            heads |= set() if suffix else {name}
            command = command.with_value(f"${{MASTER_ADDR}}{suffix}" if suffix else "$MASTER_ADDR")
        elif is_of_list and computed and not computed["suffix"] and _COUNT.search(value):
            command = command.with_value("$NNODES")
        elif is_of_list:
            lists.add(name)
        if name not in ("MASTER_ADDR", "NNODES", "NODE_RANK") or not _only_copies(command):
            found.append(command)
    return without_unused(found, lists | heads)


def _only_copies(command: Command) -> bool:
    name, value = command.assignment or ("", "")
    return value.strip('"') in (f"${name}", f"${{{name}}}")


def without_unused(commands: Sequence[Command], names: set[str]) -> list[Command]:
    """Remove the assignments to those of these variables that nothing later reads."""
    kept: list[Command] = []
    read: set[str] = set()
    for command in reversed(commands):
        name = command.assignment[0] if command.assignment else ""
        if name not in names or name in read or command.text.startswith("export"):
            kept.append(command)
            read |= mentioned(command.text.replace("${#", "${"))
    return kept[::-1]

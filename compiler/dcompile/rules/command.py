"""Commands that would not start, would launch twice, or would lose their arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dcompile.job import Job
from dcompile.launchers import launcher_in
from dcompile.problems import Key, Problem, dotted, shown
from dcompile.shell import ASSIGNMENT, read_shell

_COMMAND: Key = ("command",)
_TYPOGRAPHIC = re.compile("(?<= )[\u2013\u2014\u2212](?=-?[A-Za-z])|\xa0(?=-)")


def check(job: Job) -> Iterator[Problem]:
    for line in job.setup:
        yield from _shell_code(line.text, line.key)
    if isinstance(job.command, str):
        yield from _shell_code(job.command, _COMMAND)
        yield from _shell_line(job, job.command)
        commands = read_shell(job.command).commands
    else:
        yield from _argv(job.command)
        commands = [list(job.command)]
    launcher = next(filter(None, map(launcher_in, commands)), None)
    if launcher and job.framework != "custom":
        message = (
            f"the command runs {launcher}, and dcompile adds a launcher: it would launch twice"
        )
        hint = "give what one process runs, such as `python train.py`; or set `framework: custom`"
        yield Problem(
            "launcher-in-command", _COMMAND, message, hint, (("framework",),), near=launcher
        )


def _shell_code(text: str, key: Key) -> Iterator[Problem]:
    code = read_shell(text)
    if code.fault:
        hint = (
            "in a `>` block or a plain value, lines are joined already"
            if "\\" in code.fault
            else None
        )
        yield Problem("shell-syntax", key, f"{dotted(key)} is not valid shell: {code.fault}", hint)
    # The patterns of a `case` look like commands.
    if any(words[0] == "case" for words in code.commands):
        return
    if flag := next((words[0] for words in code.commands if words[0].startswith("-")), None):
        message = f"a line of {dotted(key)} starts with {shown(flag)}, which would run as a program"
        hint = "end the line above with \\, write `>` in place of `|`, or move the flags to args"
        yield Problem("command-starts-with-flag", key, message, hint, near=flag)


def _shell_line(job: Job, line: str) -> Iterator[Problem]:
    code = read_shell(line)
    if code.fault:
        return
    if not code.commands:
        yield Problem(
            "invalid-value", _COMMAND, "the command runs nothing", "for example, `python train.py`"
        )
    elif job.args and not code.simple and not code.uses_args:
        message = "args have no place in a command that is not one simple command"
        hint = 'write "$@" where they belong, such as: python train.py "$@" && echo done'
        yield Problem("args-unreachable", _COMMAND, message, hint, (("args",),))
    if found := _TYPOGRAPHIC.search(line):
        message = f"a flag starts with U+{ord(found[0]):04X}, as pasted text often does"
        hint = "type the space and the dashes again"
        yield Problem("pasted-character", _COMMAND, message, hint, near=found[0])


def _argv(words: Sequence[str]) -> Iterator[Problem]:
    program = words[0]
    if program.startswith("-"):
        message = f"the command starts with {shown(program)}, which would run as a program"
        hint = "start with the program; dcompile does not use the image's entrypoint"
        yield Problem("command-starts-with-flag", (*_COMMAND, 0), message, hint)
    elif not program or ASSIGNMENT.match(program) or re.match(r"[^/\s]*\s", program):
        message = f"a list command starts with a program's name, and {shown(program)} is not one"
        hint = "give each word its own item, or write the command as one string"
        yield Problem("invalid-value", (*_COMMAND, 0), message, hint)

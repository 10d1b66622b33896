"""Commands that would not start, would launch twice, or would lose their arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dcompile.job import Arg, Job
from dcompile.launchers import launcher_in, shell_script_in
from dcompile.patterns import lazy
from dcompile.problems import Key, Problem, dotted, shown
from dcompile.shell import ASSIGNMENT, read_shell

_COMMAND: Key = ("command",)
_JOIN_LINES = "end the line above with \\, write `>` in place of `|`, or move the words to args"
_TYPOGRAPHIC = lazy("(?<= )[\u2013\u2014\u2212](?=-?[A-Za-z])|\xa0(?=-)")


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
    yield from _suspicious(job, commands)
    if len(commands) == 1:
        yield from _wrapped_in_a_shell(job, commands[0])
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
        yield Problem("command-starts-with-flag", key, message, _JOIN_LINES, near=flag)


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
    elif len(code.commands) > 1 and all(map(ASSIGNMENT.match, last := code.commands[-1])):
        message = f"the command ends with {shown(last[0])} on its own, which only sets a variable"
        yield Problem("shell-syntax", _COMMAND, message, _JOIN_LINES, near=last[0])


def _wrapped_in_a_shell(job: Job, words: Sequence[str]) -> Iterator[Problem]:
    """After `bash -c SCRIPT`, the first word is $0, and the rest are only for "$@"."""
    script = shell_script_in(words)
    if job.args and script and (words[-1] == script or not read_shell(script).uses_args):
        message = f"args would go to {words[0]}, and not to the program in its script"
        hint = "write the script itself as the command; dcompile adds the shell"
        yield Problem("args-unreachable", _COMMAND, message, hint, (("args",),))


def _suspicious(job: Job, commands: Sequence[Sequence[str]]) -> Iterator[Problem]:
    def warn(key: Key, word: str, what: str, hint: str) -> Problem:
        return Problem("suspicious-word", key, f"{shown(word)} {what}", hint, near=word)

    if isinstance(job.command, str) and (found := _TYPOGRAPHIC.search(job.command)):
        yield warn(
            _COMMAND, found[0], "is a typographic character, not a dash or a space", "type it again"
        )
    if commands and re.fullmatch(r"[\w.-]+\.py", program := commands[0][0]):
        yield warn(
            _COMMAND, program, "is looked up on PATH as a program", f"write `python {program}`"
        )
    listed = () if isinstance(job.command, str) else job.command
    for text, key in (*(Arg(word, (*_COMMAND, i)) for i, word in enumerate(listed)), *job.args):
        if text in ("&&", "||", "|", ">") and key[0] == "command":
            yield warn(
                key,
                text,
                "is passed to the program, since a list has no shell",
                "write the command as a string",
            )
        elif (
            key[:-1] in (("args",), _COMMAND)
            and isinstance(key[-1], int)
            and re.match(r"--[\w.-]+ ", text)
        ):
            yield warn(key, text, "is one word", "give the flag and its value an item each")
    for line in job.setup if job.shell == "sh" else ():
        if any(words[0] == "source" for words in read_shell(line.text).commands):
            yield warn(line.key, "source", "is bash's, and the shell is sh", "write . in its place")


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

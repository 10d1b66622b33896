"""Warn of `setup` lines and variables that well-known stacks cannot work with."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dcompile.diagnostics.problems import Problem
from dcompile.job import Arg, Job
from dcompile.plan import Plan
from dcompile.program.known_stacks import ACTIVATION_HOOKS, INTERFACES
from dcompile.shell.parse import read_shell

# Any of these may define the hook.
_LOADS_CODE = ("source", ".", "eval", "module", "ml")
_LOOPBACK = re.compile(rf"({'|'.join(INTERFACES)})==?lo0?")


def check(job: Job, plan: Plan | None) -> Iterator[Problem]:
    command = [Arg(job.command, ("command",))] if isinstance(job.command, str) else []
    lines = [*job.setup, *command]
    if any("activate" in line.text for line in lines) and "BASH_ENV" not in job.env:
        yield from _activation(lines, job.shell)
    # A local run's nodes are all on one machine.
    if job.nodes > 1 and not (plan and plan.capabilities.name == "local"):
        yield from _loopback(job, lines)


def _activation(lines: list[Arg], shell: str) -> Iterator[Problem]:
    for text, key in lines:
        code = read_shell(text, shell)
        for program, *words in (call.words for call in code.reached()):
            if program in _LOADS_CODE or code.functions:
                return
            if program in ACTIVATION_HOOKS and words[:1] == ["activate"]:
                message = (
                    f"`{program} activate` needs its hook, and the job's shell reads no .bashrc"
                )
                hint = f"put `{ACTIVATION_HOOKS[program]}` before it"
                yield Problem("stack-setting", key, message, hint, near=f"{program} activate")
                return


def _loopback(job: Job, lines: list[Arg]) -> Iterator[Problem]:
    stated = {n: Arg(f"{n}={job.env[n]}", ("env", n)) for n in INTERFACES if n in job.env}
    for text, key in (line for line in lines if "_SOCKET_IFNAME" in line.text):
        for call in read_shell(text, job.shell).reached():
            for word in (word for word in call.words if word.startswith(INTERFACES)):
                stated[word.partition("=")[0]] = Arg(word if call.always else "", key)
    for name, (text, key) in stated.items():
        if _LOOPBACK.fullmatch(text):
            message = f"{name} is the loopback interface, over which no other node can be reached"
            hint = "remove it, or move it to local.env"
            yield Problem("stack-setting", key, message, hint, (("nodes",),))

"""The list of commands. Each is the module of that name in this package."""

from __future__ import annotations

import argparse
from importlib import import_module
from typing import Protocol, cast


class Command(Protocol):
    """A command's module. The module's docstring is the command's help text."""

    EXAMPLE: str

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run(self, args: argparse.Namespace) -> int: ...


COMMANDS = {
    "check": "validate jobs, and write nothing",
    "build": "render the project, or report drift",
    "plan": "show what applying the project would start, change and remove",
    "run": "run a job on this machine",
    "submit": "start a job on a platform",
    "status": "list the live local runs, or say how a submitted job is doing",
    "logs": "print a submitted job's output",
    "cancel": "stop a submitted job, and remove what was created for it",
    "resize": "change a live job's nodes, processes or resources",
    "explain": "show where each value comes from, and what each node runs",
    "hostfile": "inside a running job, write a DeepSpeed hostfile",
    "import": "turn a platform's manifest into a job",
    "init": "write a small working project",
    "machines": "list the machines of each cloud",
    "schema": "print the JSON Schema of a job",
    "completion": "print a shell's completion script",
}


def command(name: str | None) -> Command:
    return cast(Command, import_module(f"{__package__}.{name or 'compile'}"))

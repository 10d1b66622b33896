"""What a framework is told about one group of nodes, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from dcompile.job import Group
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.needs import Start
from dcompile.shell.script import Step
from dcompile.shell.words import Word


class LaunchContext(NamedTuple):
    """What a framework is told when it is asked how to launch some nodes."""

    capabilities: Capabilities
    start: Start
    first: int  # the index of the first node that is to be launched
    groups: tuple[Group, ...]  # those that take part in the rendezvous
    variables: tuple[str, ...]  # the names of all variables that must reach the processes


class Launch(NamedTuple):
    """A framework's part of one node's script."""

    env: Mapping[str, str] = MappingProxyType({})
    before_setup: tuple[Step, ...] = ()
    after_setup: tuple[Step, ...] = ()
    # Turns the command of one process into the parts of the command that starts them all.
    launcher: Callable[[tuple[Word, ...]], tuple[tuple[Word, ...], ...]] | None = None
    # Whether the launcher hands a word on as it is. If not, a shell comes between.
    passes: Callable[[Word], bool] = lambda word: True
    # Whether the launcher starts processes on other nodes, where setup has not run.
    remote: bool = False
    # Whether the launcher stops a process by a signal to its group, and waits for that process.
    signals_groups: bool = False
    # Steps that each process runs before its command.
    each: tuple[Step, ...] = ()
    # Steps that replace the job's command, on a node that only serves the others.
    serve: tuple[Step, ...] | None = None
    # Returns the steps of the job's command with others around them.
    around: Callable[[Sequence[Step]], Sequence[Step]] = lambda command: command

"""Recognise a distributed launcher in a command."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import dropwhile, pairwise, takewhile

from dcompile.patterns import lazy
from dcompile.shell import ASSIGNMENT, KEYWORDS, read_shell

PYTHON = lazy(r"python[0-9.]*")

_PROGRAMS = "torchrun deepspeed dlrover-run horovodrun mpirun mpiexec mpiexec.hydra srun".split()
_PROGRAMS += "accelerate-launch composer ds".split()
_SUBCOMMANDS = (("accelerate", "launch"), ("fabric", "run"), ("colossalai", "run"))
_MODULES = (
    *("torch.distributed.run", "torch.distributed.launch"),
    *("deepspeed.launcher.runner", "accelerate.commands.launch"),
)
# Programs that go on to run the command in their arguments.
_WRAPPERS = (
    *("exec", "env", "nohup", "nice", "sudo", "stdbuf", "timeout", "numactl", "taskset", "nsys"),
    *("time", "xvfb-run", "uv", "poetry", "pipenv", "pdm", "pixi", "conda", "mamba", "micromamba"),
)
# After these, `deepspeed` is a package or an environment.
_TAKE_A_NAME = ("-n", "--name", "--with", "--extra", "--group", "-e", "activate")
_NOT_RUNNING = {"install", "add", "pip", "sync"}


def launcher_in(words: Sequence[str], depth: int = 0) -> str | None:
    words = list(dropwhile(lambda word: word in KEYWORDS or ASSIGNMENT.match(word), words[:50]))
    names = [word.rpartition("/")[2] for word in words]
    if not names or depth > 3:
        return None
    if names[0] in _PROGRAMS or tuple(names[:2]) in _SUBCOMMANDS:
        return names[0]
    if PYTHON.fullmatch(names[0]):
        options = list(takewhile(lambda word: not word.endswith(".py"), words[1:8]))
        module = next(
            (name for flag, name in pairwise(options) if re.fullmatch("-[A-Za-z]*m", flag)), None
        )
        return module if module in _MODULES else None
    if script := shell_script_in(words):
        inner = read_shell(script).commands
        return next(filter(None, (launcher_in(each, depth + 1) for each in inner)), None)
    return _wrapped(words, names, depth) if names[0] in _WRAPPERS else None


def shell_script_in(words: Sequence[str]) -> str | None:
    """The script of `bash -c SCRIPT`."""
    if not words or words[0].rpartition("/")[2] not in ("bash", "sh", "dash", "zsh"):
        return None
    rest = [word for word in words if word != "--"]
    return next(
        (script for flag, script in pairwise(rest) if re.fullmatch("-[a-z]*c[a-z]*", flag)), None
    )


def _wrapped(words: list[str], names: list[str], depth: int) -> str | None:
    for index, name in enumerate(names[1:], 1):
        if name in _NOT_RUNNING:
            return None
        is_program = name in _PROGRAMS or re.fullmatch(
            r"python[0-9.]*|(ba)?sh|accelerate|.*\.(py|sh)", name
        )
        if is_program and words[index - 1] not in _TAKE_A_NAME:
            return launcher_in(words[index:], depth + 1)
    return None


def is_not_one_option(index: int, word: str) -> bool:
    """Among a launcher's options: a value with no flag before it, or several words as one."""
    flag = word.partition("=")[0]
    return (index == 0 and not word.startswith("-")) or bool(re.match(r"-\S*\s", flag))

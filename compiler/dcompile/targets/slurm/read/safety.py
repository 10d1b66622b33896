"""Decide whether a batch script's lines would do the same on every node, or in a container."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dcompile.shell.analysis.commands import Command
from dcompile.shell.analysis.variables import mentioned
from dcompile.shell.launchers import PYTHON, launcher_in
from dcompile.shell.parse import ASSIGNMENT, read_shell
from dcompile.targets.slurm.read.step import Step, Unsafe

# Code whose value may be another on each node.
DIFFERS = re.compile(
    r"\$\{?RANDOM\b|\$\$|(\$\(|`|\|) *(date|shuf|mktemp|uuidgen|hostname|python3?)\b"
)
# Running these on every node is the same as running them once.
_HARMLESS = frozenset(
    """. : [ [[ cat cd conda date declare echo env eval exit export fi done esac for hostname ls
    mamba micromamba mkdir ml module nvcc nvidia-smi printenv printf pwd set shopt source spack test
    true ulimit umask unset which""".split()
)
_WRITES = re.compile(r"(?<![2&])>+ *(?!/dev/null|&)[^>\s]")


def check_safety(before: Sequence[Command], step: Step, nodes: int) -> list[tuple[Command, str]]:
    """Raise Unsafe, or return a warning for each command that is only likely to be safe."""
    line = " ".join(step.program)
    commands = read_shell(line).commands
    is_python = any(
        PYTHON.fullmatch(word.rpartition("/")[2]) for each in commands[-1:] for word in each[:4]
    )
    if step.tasks > 1 and any(map(launcher_in, commands)):
        raise Unsafe("its srun starts a launcher several times on each node")
    if step.tasks > 1 and not (step.mpi or is_python):
        raise Unsafe("its srun starts a program other than Python several times on each node")
    if any(re.search(r"\b(srun|sbatch|trap)\b", command.text) for command in before):
        raise Unsafe("it has more than one step, or a trap")
    if step.runtime and any("scontrol" in command.text for command in before):
        raise Unsafe("its scontrol would run inside the container")
    if nodes > 1:
        _check_values(before, line)
    return list(_effects(before, step)) if nodes > 1 or step.runtime else []


def _check_values(before: Sequence[Command], line: str) -> None:
    needed = mentioned(re.sub(r"--rdzv[-_]id[= ]\S+", "", line))
    for command in reversed(before):
        names = set(re.findall(r"\b(\w+)=", command.text))
        if "export" in command.text or names & needed or not names:
            needed |= mentioned(command.text)
            if names and DIFFERS.search(command.text):
                raise Unsafe(f"{min(names)} would differ from node to node")


def _effects(before: Sequence[Command], step: Step) -> Iterator[tuple[Command, str]]:
    for command in before:
        called = (words[0] for words in read_shell(command.text).commands)
        programs = {name for name in called if not ASSIGNMENT.match(name)} - _HARMLESS
        if programs and programs <= {"pip", "pip3"} and not step.runtime:
            yield command, "this ran once, and in setup it runs on every node"
        elif programs or (_WRITES.search(command.text) and not command.assignment):
            raise Unsafe(f"it runs {min(programs, default='a redirection')} once, before srun")

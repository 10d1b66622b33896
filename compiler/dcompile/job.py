"""A validated job: what the user asked for, with nothing of any platform in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dcompile.problems import Key

GPU: Key = ("resources", "gpu")


class Gpu(NamedTuple):
    model: str | None
    number: int


class Arg(NamedTuple):
    """One word of the command line, and the key that it came from."""

    text: str
    key: Key


class Host(NamedTuple):
    name: str
    slots: int | None
    key: Key


@dataclass(frozen=True)
class Resources:
    """What one node needs. Sizes are in bytes."""

    gpu: Gpu | None = None
    cpu: float | None = None
    memory: int | None = None
    disk: int | None = None
    shm: int | None = None

    @property
    def gpus(self) -> int:
        return self.gpu.number if self.gpu else 0


@dataclass(frozen=True)
class Job:
    name: str
    command: str | tuple[str, ...]
    folder: Path  # of the job's file
    origin: str  # that file's name, relative to the project: the same on every machine
    description: str | None = None
    image: str | None = None
    code: Path | None = None
    workdir: str | None = None
    args: tuple[Arg, ...] = ()
    setup: tuple[Arg, ...] = ()
    shell: str = "bash"
    framework: str = "pytorch"
    nodes: int = 1
    min_nodes: int | None = None  # set only for an elastic range
    nproc_per_node: int | None = None
    resources: Resources = Resources()
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: int | None = None
    spot: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    max_restarts: int = 0
    hosts: tuple[Host, ...] = ()
    # The keys of one target or framework, as its schema describes them.
    sections: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The job as `dcompile run` starts it, where its `local` section changes anything.
    local: Job | None = None
    scope: Key = ()

    @property
    def processes(self) -> int:
        """On each node."""
        return self.nproc_per_node or self.resources.gpus or 1

    def section(self, name: str) -> Mapping[str, Any]:
        return self.sections.get(name, {})

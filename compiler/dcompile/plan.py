"""What frameworks need, what targets offer, and the plan that matches the two."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from dcompile.job import Job
from dcompile.machines.catalogue import Machine
from dcompile.script import Script, Step
from dcompile.words import Word, is_inert

PORT = 29500  # torch's usual one


class Meeting(Enum):
    """How a framework's processes find each other."""

    NODES = "a rank and the head's address on each node"
    TORCH = "torch.distributed's variables in each process"


class Feature(Enum):
    """A key of the job that a target may be unable to honour."""

    ELASTIC = "nodes"
    CODE = "code"
    CPU = "resources.cpu"
    MEMORY = "resources.memory"
    DISK = "resources.disk"
    SHM = "resources.shm"
    SPOT = "spot"
    RESTARTS = "max_restarts"


@dataclass(frozen=True)
class Wiring:
    """How a node comes to have NODE_RANK, MASTER_ADDR and MASTER_PORT in its environment."""

    env: Mapping[str, str] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()


ALONE = Wiring({"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(PORT)})


@dataclass(frozen=True)
class Offer:
    title: str
    # The wiring of a role's nodes.
    wiring: Callable[[str], Wiring]
    honours: frozenset[Feature]
    # Why a feature is lacking, or what would bring it.
    hints: Mapping[Feature, str] = field(default_factory=dict)
    # The meetings for which the platform starts every process itself.
    native: frozenset[Meeting] = frozenset()
    # Whether the chief is described apart from the other nodes.
    pools: bool = False
    needs_image: bool = True
    sets_workdir: bool = False
    # Whether NPROC_PER_NODE differs between nodes, and comes with the wiring.
    uneven: bool = False
    # Each node's name and process count, where the job names its machines.
    hosts: tuple[tuple[str, int], ...] = ()
    # Whether the platform's own list of variables delivers this value as it is, and how many fit.
    carries: Callable[[str], bool] = is_inert
    max_env: int | None = None
    torchrun: tuple[str, ...] = ("torchrun",)
    # Words put before each process that a launcher starts.
    process_prefix: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launch:
    """A framework's part of one node's script."""

    env: Mapping[str, str] = field(default_factory=dict)
    # Turns the command of one process into the parts of the command that starts them all.
    launcher: Callable[[tuple[Word, ...]], tuple[tuple[Word, ...], ...]] | None = None
    # Run in each process, before its command.
    each: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Group:
    """Nodes that are alike."""

    role: str
    replicas: int
    job: Job  # with the role's own keys, and the GPUs of its machine
    machine: Machine | None
    env: Mapping[str, str]  # for the platform to set
    script: Script


@dataclass(frozen=True)
class Plan:
    job: Job
    offer: Offer
    native: bool  # the platform starts the script once for each process, not once for each node
    groups: tuple[Group, ...]

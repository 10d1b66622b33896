"""What each framework needs, and how one node of it is launched. None knows any target."""

from __future__ import annotations

from importlib import import_module
from typing import Protocol, cast

from dcompile.job import Job
from dcompile.plan import Launch, Meeting, Offer


class Framework(Protocol):
    MEETING: Meeting
    # The variables that its processes find, beside NNODES and NPROC_PER_NODE.
    NODE_VARIABLES: frozenset[str]
    PROCESS_VARIABLES: frozenset[str]
    # Whether its launcher can restart the group where the platform cannot.
    RESTARTS: bool

    def prefers_launcher(self, job: Job) -> bool:
        """Whether the job asks for something that only a launcher on each node can do."""

    def launch(self, job: Job, offer: Offer, native: bool) -> Launch: ...


FRAMEWORKS = {"pytorch": "pytorch", "custom": "custom"}


def framework(name: str) -> Framework:
    return cast(Framework, import_module(f"{__name__}.{FRAMEWORKS[name]}"))


def variables(job: Job) -> frozenset[str]:
    """The names that `$NAME` expands in this job's words."""
    own = framework(job.framework)
    return own.NODE_VARIABLES | own.PROCESS_VARIABLES | {"NNODES", "NPROC_PER_NODE"}

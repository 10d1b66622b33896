"""The one table of the job's keys that a target may be unable to honour."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from operator import attrgetter

from dcompile.job import Job

_IGNORED = ("resource-ignored", "cannot provide {key}, so it is ignored")


class Feature(Enum):
    """A key, the attribute of `Job` that holds it, and the warning where a target lacks it."""

    ELASTIC = (
        "nodes",
        "min_nodes",
        "not-elastic",
        "cannot resize a {framework} job, so it always runs on {nodes} nodes",
    )
    CODE = ("code", "unshipped_code", "code-not-shipped", "does not upload code")
    CPU = ("resources.cpu", "resources.cpu", *_IGNORED)
    MEMORY = ("resources.memory", "resources.memory", *_IGNORED)
    DISK = ("resources.disk", "resources.disk", *_IGNORED)
    SHM = ("resources.shm", "resources.shm", *_IGNORED)
    TIMEOUT = ("timeout", "timeout", "timeout-ignored", "has no time limit, so timeout is ignored")
    SPOT = (
        "spot",
        "spot",
        "spot-ignored",
        "cannot be told to use spot machines, so spot is ignored",
    )
    RESTARTS = (
        "max_restarts",
        "max_restarts",
        "restarts-ignored",
        "cannot restart a {framework} job that fails",
    )
    ON_OOM = (
        "on_oom",
        "grows_on_oom",
        "setting-ignored",
        "cannot start a job again with more memory, so on_oom is ignored",
    )

    def __init__(self, key: str, attribute: str, rule: str, consequence: str) -> None:
        self.key, self.rule, self.consequence = key, rule, consequence
        # Returns the job's value, which is false if the job does not use the feature.
        self.value_in: Callable[[Job], object] = attrgetter(attribute)

"""A job on its way to a platform, and what is known of it there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from dcompile.manifest.bundle import Bundle
from dcompile.plan import Plan
from dcompile.submission.calls import Call

# The label, or tag, that holds a submission's ID.
ID_LABEL = "dcompile-id"
# The file in a request's folder that holds the archive of the job's code.
ARCHIVE = "code.tar.gz"

# JSON that a client keeps in the record. It holds no secret, and later releases must read it.
Facts = Mapping[str, Any]


class Request(NamedTuple):
    """A job that is compiled under its submission's ID, which is its name and its `ID_LABEL`."""

    plan: Plan
    bundle: Bundle  # patched
    # Holds the rendered files. For an upload with a destination it holds `ARCHIVE` too, and for
    # one without, the folder `code`.
    folder: Path
    environ: Mapping[str, str]

    @property
    def id(self) -> str:
        return self.plan.job.name


class Submission(NamedTuple):
    """What a client needs to find a submitted job again."""

    id: str
    # Where the job went, so that a later change of the user's defaults does not lose it.
    place: Facts
    # From the client's `describe`.
    job: Facts
    # From the client's `created` or `find`. None until the platform is known to have the job.
    handle: Facts | None = None


class State(str, Enum):
    """The states that `dcompile status` tells apart."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"

    @property
    def is_final(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)


class Status(NamedTuple):
    """A job's state, and why it waits or failed."""

    state: State
    reason: str | None = None
    # Whether the platform has answered that it no longer has the job. The state is then UNKNOWN.
    is_gone: bool = False


class Line(NamedTuple):
    """One line of a job's output, without its line end."""

    text: str
    node: int | None = None
    # The label of a line that is from no node, such as "launcher", or from one of its ranks.
    source: str | None = None
    time: float | None = None  # in seconds since the epoch


class Stream(NamedTuple):
    """A command that prints a part of the logs, and may run for as long as the job does."""

    # No stream is started while another with its key runs.
    key: str
    call: Call  # its timeout does not apply
    # Returns None for a line that is to be dropped.
    parse: Callable[[str], Line | None]
    # Whether its source has ended. Once such a stream succeeds, its key is never started again.
    is_last: bool = False
    # The node that all of its lines are from, if there is one.
    node: int | None = None
    # The key of a stream that may bring the same lines. This one is not started while that runs.
    overlaps: str | None = None

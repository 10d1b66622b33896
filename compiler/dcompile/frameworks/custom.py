"""The user's own launcher: the command runs once on each node."""

from __future__ import annotations

from dcompile.job import Job
from dcompile.plan import Launch, Meeting, Offer

MEETING = Meeting.NODES
NODE_VARIABLES = frozenset({"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"})
PROCESS_VARIABLES: frozenset[str] = frozenset()
RESTARTS = False


def prefers_launcher(job: Job) -> bool:
    return True


def launch(job: Job, offer: Offer, native: bool) -> Launch:
    return Launch()

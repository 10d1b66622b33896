"""Tell the first cause of a failure from its consequences."""

from __future__ import annotations

from collections.abc import Sequence

from dcompile.diagnostics.crashes import ERROR_LINE, describe_crash, lost_a_peer
from dcompile.runner.process import NodeProcess, Process

# Seconds to wait, after a failure that is only a consequence, for the cause to exit too.
WAIT_FOR_CAUSE = 5.0


def is_consequence(process: Process) -> bool:
    return process.lost or process.stopped_by_launcher or lost_a_peer(process.stderr_tail)


def first_cause(failed: Sequence[Process]) -> Process:
    return min(failed, key=lambda process: (is_consequence(process), process.ended))


def explain(first: Process, processes: Sequence[Process]) -> tuple[int, str]:
    """Return the run's exit status and message for a failure whose first cause is `first`."""
    status = first.status or 1
    # mpirun kills every rank when one aborts, and alone knows the status.
    if isinstance(first, NodeProcess):
        killed = (rank for rank in first.ranks if rank.status != 0 and rank in processes)
        first = next((rank for rank in killed if ERROR_LINE.search(rank.stderr_tail)), first)
    return status, describe_crash(first.label, status, first.stderr_tail)

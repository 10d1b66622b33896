"""Tell the first cause of a failure from its echoes."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence

from dcompile.runner.supervisor import Member, Node

# A failing rank closes its sockets before it exits, so the ranks that trip over them can end first.
_ECHO = re.compile(
    r"(?i:gloo).*(Connection (closed|reset) by peer|Broken pipe)|DistNetworkError|ncclRemoteError"
    r"|remote process exited|Connection closed by remote peer|Failed to recv, got 0 bytes"
)
# How long an echo waits for its cause to end.
PATIENCE = 5.0
_CUDA_MEMORY = re.compile(
    r"(CUDA|HIP)( error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED|OOM when allocating"
)
_ERROR = re.compile(r"(?m)^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)")


def is_echo(member: Member) -> bool:
    return member.lost or member.dismissed or bool(_ECHO.search(member.last_words[-3000:]))


def first_cause(failed: Sequence[Member]) -> Member:
    return min(failed, key=lambda member: (is_echo(member), member.ended))


def explain(first: Member, members: Sequence[Member]) -> tuple[int, str]:
    """The status to end with, and the words for it."""
    status = first.status or 1
    # mpirun kills every rank when one aborts, and alone knows the status.
    if isinstance(first, Node):
        killed = (rank for rank in first.ranks if rank.status != 0 and rank in members)
        first = next((rank for rank in killed if _ERROR.search(rank.last_words)), first)
    errors = _ERROR.findall(first.last_words)
    if _CUDA_MEMORY.search(errors[-1] if errors else first.last_words[-1000:]):
        advice = "more host memory would not help; try a smaller batch"
        return status, f"{first.label} ran out of CUDA memory (status {status}): {advice}"
    if status - 128 in set(signal.Signals):
        return (
            status,
            f"{first.label} was killed by {signal.Signals(status - 128).name} (status {status})",
        )
    return status, f"{first.label} failed with status {status}" + (
        f": {errors[-1][:300]}" if errors else ""
    )

"""Tell the first cause of a failure from its echoes."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence

from dcompile.runner.supervisor import Member

# A failing rank closes its sockets before it exits, so the ranks that trip over them can end first.
_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Broken pipe|DistNetworkError|ncclRemoteError"
    r"|remote process exited|Failed to recv, got 0 bytes"
)
# How long an echo waits for its cause to end.
PATIENCE = 5.0


def is_echo(member: Member) -> bool:
    return bool(_ECHO.search(member.last_words[-3000:]))


def first_cause(failed: Sequence[Member]) -> Member:
    return min(failed, key=lambda member: (is_echo(member), member.ended))


def describe(member: Member) -> str:
    status = member.status or 0
    if status - 128 in set(signal.Signals):
        return f"{member.label} was killed by {signal.Signals(status - 128).name} (status {status})"
    errors = re.findall(
        r"(?m)^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", member.last_words
    )
    return f"{member.label} failed with status {status}" + (
        f": {errors[-1][:300]}" if errors else ""
    )

"""Run `setup` once on a node where only the processes can be given a script."""

from __future__ import annotations

from collections.abc import Sequence

from dcompile.plan import RUN_ID
from dcompile.script import Block, Step


def once_per_node(setup: Sequence[Step], name: str) -> list[Step]:
    """The first process runs it and the others wait. All then take the exports that changed."""
    run: list[Step] = [
        'trap \'[ -e "$once/env" ] || : >"$once/failed"\' EXIT',
        'export -p >"$once/before"',
        "set -e",
        *setup,
        # Only the changes, or every process would get the first one's rank.
        'export -p | grep -vxFf "$once/before" >"$once/draft" || true',
        'rm "$once/before"',
        'pwd >"$once/folder"',
        'mv "$once/draft" "$once/env"',
    ]
    return [
        f'once="/tmp/{name}-${RUN_ID}-$(uname -n)"',
        Block('if mkdir -m 700 "$once" 2>/dev/null; then', (Block("(", tuple(run)), ")")),
        "fi",
        '[ -O "$once" ] || exit 1',
        'until [ -e "$once/env" ]; do [ ! -e "$once/failed" ] || exit 1; sleep 1; done',
        '. "$once/env"',
        'cd "$(cat "$once/folder")" || exit 1',
    ]

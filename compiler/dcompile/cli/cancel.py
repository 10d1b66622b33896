"""Stop a submitted job, and remove what `submit` created for it.

For a job that has ended, this only removes what is left, which may include its logs.
"""

from __future__ import annotations

import argparse

from dcompile.cli.submitted import add_id, submission
from dcompile.remote.track import cancel
from dcompile.runner.console import say

EXAMPLE = "dcompile cancel my-job"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_id(parser)


def run(args: argparse.Namespace) -> int:
    record = submission(args.id, "stop it with Ctrl-C")
    if record.resizing:
        say(f"{record.id} is being resized, so this waits until its pods have stopped")
    before, note = cancel(record)
    if before.state.is_final or before.is_gone:
        say(f"{record.id} was not running ({before.state.value}); what was left of it is removed")
    else:
        say(f"cancelled {record.id}")
    if note:
        say(note)
    return 0

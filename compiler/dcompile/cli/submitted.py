"""What the commands on submitted jobs share."""

from __future__ import annotations

import argparse
import re
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dcompile.diagnostics.wording import closest, shown
from dcompile.remote import records
from dcompile.remote.logs import Logs, follow
from dcompile.remote.records import Record
from dcompile.runner.console import say
from dcompile.runner.control import Message, live_runs
from dcompile.submission.calls import PlatformError
from dcompile.submission.jobs import Line

if TYPE_CHECKING:
    from dcompile.remote.resize import OnOom

ID_HELP = "an ID that `submit` printed, or a job's name for its latest ID"


def add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help=ID_HELP)


def named(word: str) -> Record | Message:
    """Return the submission or the live local run that a word stands for."""
    if record := records.load(word):
        return record
    runs = [status for _, status in live_runs() if word in (status["name"], status["id"])]
    return runs[-1] if runs else _latest(word)


def submission(word: str, for_local: str) -> Record:
    """Return the submission that a word stands for. `for_local` says what to do for a local run."""
    found = named(word)
    if isinstance(found, Record):
        return found
    ids = [record.id for record in records.load_all(say) if record.name == word]
    hint = f"for the job that was submitted last, use {ids[-1]}" if ids else None
    raise PlatformError(f"{word} is a live local run: {for_local.format_map(found)}", hint)


def _latest(name: str) -> Record:
    known = records.load_all(say)
    if found := [record for record in known if record.name == name]:
        return found[-1]
    guess = closest(name, [word for record in known for word in (record.name, record.id)])
    hint = f"did you mean {guess}?" if guess else "`dcompile status --all` lists the jobs"
    raise PlatformError(f"no job has the ID or the name {shown(name)}", hint)


def print_line(line: Line, job: str | None = None) -> None:
    node = None if line.node is None else f"node {line.node}"
    label = " ".join(part for part in (job, node, line.source) if part)
    prefix = f"[{label}] " if label else ""
    # A progress bar returns to the start of its line, where it would write over the label.
    print(prefix + re.sub(r"\r(?=.)", lambda _: f"\r{prefix}", line.text), flush=True)


def follow_jobs(
    jobs: Sequence[Record], node: int | None = None, on_oom: OnOom | None = None
) -> int:
    """Print the jobs' output until they end, and return the exit status. Ctrl-C detaches."""

    def show(record: Record, line: Line) -> None:
        print_line(line, record.id if len(jobs) > 1 else None)

    # So that a `kill` also ends the programs that stream the logs.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(not follow([Logs(record, node, say) for record in jobs], show, say, on_oom))
    except (KeyboardInterrupt, BrokenPipeError):
        for record in (records.load(each.id) or each for each in jobs):
            if not record.state:
                say(
                    f"detached from {record.id}, which goes on. Follow it with `dcompile logs "
                    f"{record.id} --follow`, or stop it with `dcompile cancel {record.id}`"
                )
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)

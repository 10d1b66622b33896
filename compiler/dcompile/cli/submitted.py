"""What the commands on submitted jobs and on local runs share."""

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
from dcompile.runner.history import RunFolder, all_runs
from dcompile.submission.calls import PlatformError
from dcompile.submission.jobs import Line

if TYPE_CHECKING:
    from dcompile.remote.resize import OnOom

ID_HELP = "an ID from `submit` or `status`, or a job's name"


def add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help=ID_HELP)


def named(word: str) -> Record | RunFolder:
    """Return what a word stands for: by ID, or else a live run, a submission or an ended run."""
    if record := records.load(word):
        return record
    runs, submitted = all_runs(), records.load_all(say)
    matching = [run for run in runs if word in (run.name, run.id, run.path.name)]
    found: list[Record | RunFolder] = [*matching, *(r for r in submitted if r.name == word)]
    if found := [*found, *(run for run in matching if run.live)]:
        return found[-1]
    known = [name for each in submitted for name in (each.name, each.id)]
    guess = closest(word, [*known, *(name for run in runs for name in (run.name, run.id))])
    hint = f"did you mean {guess}?" if guess else "`dcompile status --all` lists the jobs"
    raise PlatformError(f"no job has the ID or the name {shown(word)}", hint)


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
                    f"detached from {record.id}, which runs on. Follow it with `dcompile logs "
                    f"{record.id} --follow`, or stop it with `dcompile cancel {record.id}`"
                )
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)

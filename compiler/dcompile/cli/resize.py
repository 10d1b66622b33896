"""Change the shape of a live local run, or of a job that was submitted to Kubernetes.

Within an elastic range, nodes join or leave. On Kubernetes, CPU and memory change in place where
the cluster allows. Any other change stops the processes, which have `grace` to save a checkpoint,
and starts them again. An invalid change leaves the job untouched.
"""

from __future__ import annotations

import argparse
import sys

from dcompile.cli.output import UsageError
from dcompile.diagnostics.wording import choose_from, listing
from dcompile.remote import records
from dcompile.runner.console import say
from dcompile.runner.control import SILENT, SUSPENDED, ask, live_runs

EXAMPLE = "dcompile resize my-job nodes=3 resources.memory=8Gi"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", help="the job's name, or an ID from `dcompile status --all`"
    )
    parser.add_argument(
        "changes",
        nargs="+",
        metavar="key=value",
        help="nodes, nproc_per_node, resources.memory, resources.cpu or resources.gpu",
    )


def run(args: argparse.Namespace) -> int:
    if wrong := [word for word in args.changes if "=" not in word]:
        raise UsageError(f"write {wrong[0]!r} as key=value")
    runs = dict(live_runs())
    found = [path for path, status in runs.items() if args.name in (status["name"], status["id"])]
    if len(found) > 1:
        raise UsageError(
            f"several runs have that name; use {listing(runs[path]['id'] for path in found)}"
        )
    submitted = [] if found else records.load_all(say)
    if matching := [record for record in submitted if args.name in (record.name, record.id)]:
        from dcompile.remote.resize import resize  # slow to import

        resize(matching[-1], dict(word.split("=", 1) for word in args.changes), say)
        return 0
    if not found:
        names = {status["name"] for status in runs.values()}
        names |= {record.id for record in submitted if not record.state}
        say(
            f"no live run is named {args.name!r}, and no submitted job"
            + (f"; {choose_from(args.name, sorted(names))}" if names else "")
        )
        return 1
    if (state := runs[found[0]]["up"]) in (SUSPENDED, SILENT):
        say(f"the run is {state}, so it is unchanged")
        return 1
    try:
        answer = ask(found[0], {"resize": args.changes})
    except (OSError, ValueError):
        answer = {"refused": "the run has ended"}
    if answer.get("invalid"):
        print(answer["refused"], file=sys.stderr)
        answer["refused"] = "the run is unchanged"
    say(answer.get("done") or answer["refused"])
    return int("done" not in answer)

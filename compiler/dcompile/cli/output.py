"""Print diagnostics, for people and for programs."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from dcompile.diagnostics.display import Diagnostic, formatted

INVALID, USAGE, BUG, INTERRUPTED = 1, 2, 3, 130
_FIELDS = ("rule", "severity", "message", "hint", "file", "line", "column", "key")


class UsageError(Exception):
    """An error in the command line, not in the job."""


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def report(diagnostics: Sequence[Diagnostic]) -> None:
    colour = wants_colour(sys.stderr)
    for diagnostic in diagnostics:
        print(formatted(diagnostic, colour), file=sys.stderr)


def _print_json(diagnostics: Sequence[Diagnostic]) -> None:
    print(json.dumps([{name: getattr(d, name) for name in _FIELDS} for d in diagnostics], indent=2))


def _print_github(diagnostics: Sequence[Diagnostic]) -> None:
    from dcompile.cli.annotations import workflow_command

    for diagnostic in diagnostics:
        print(workflow_command(diagnostic))


def _print_sarif(diagnostics: Sequence[Diagnostic]) -> None:
    from dcompile.cli.annotations import sarif_log

    print(json.dumps(sarif_log(diagnostics), indent=2))


FORMATS: dict[str, Callable[[Sequence[Diagnostic]], None]] = {
    "text": report,
    "json": _print_json,
    "github": _print_github,
    "sarif": _print_sarif,
}


def check_node(node: int | None, count: int, job: str) -> None:
    """Raise UsageError unless the option --node names one of the job's nodes."""
    if node is not None and not 0 <= node < count:
        nodes = "only node 0" if count == 1 else f"the nodes 0 to {count - 1}"
        raise UsageError(f"{job} has {nodes}")

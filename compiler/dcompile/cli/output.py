"""Print diagnostics, for people and for programs."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import TextIO

from dcompile.diagnostics import Diagnostic, as_text

_FIELDS = ("rule", "severity", "message", "hint", "file", "line", "column", "key")


class UsageError(Exception):
    """The command line is at fault, not the job."""


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def report(diagnostics: Sequence[Diagnostic]) -> None:
    colour = wants_colour(sys.stderr)
    for diagnostic in diagnostics:
        print(as_text(diagnostic, colour), file=sys.stderr)


def _print_json(diagnostics: Sequence[Diagnostic]) -> None:
    print(json.dumps([{name: getattr(d, name) for name in _FIELDS} for d in diagnostics], indent=2))


FORMATS: dict[str, Callable[[Sequence[Diagnostic]], None]] = {"text": report, "json": _print_json}

"""Tables for a terminal, or for grep when stdout is not one."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from dcompile.cli.output import wants_colour


def _console() -> Console:
    width = None if sys.stdout.isatty() else 10_000  # a pipe gets each row on one line
    return Console(width=width, color_system="auto" if wants_colour(sys.stdout) else None)


def print_heading(text: str) -> None:
    _console().print(Text(text, "bold"))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(
        *(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False
    )
    for row in rows:
        table.add_row(*map(Text, row))
    console = _console()
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))

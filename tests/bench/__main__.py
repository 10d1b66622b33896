"""Print a Markdown table of dcompile's CPU time beside its peers'."""

import argparse
import tempfile
from pathlib import Path

from tests.bench.parts import PARTS

VERDICTS = {True: "yes", False: "**no**", None: ""}


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or list(PARTS)
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; use {', '.join(PARTS)}")
    print_row("Work", "dcompile", "Beside", "Ratio", "Goal", "Holds")
    print_row(*["---"] * 6)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[name](Path(folder)):
                print_row(*row[:-1], VERDICTS[row.holds])


if __name__ == "__main__":
    main()

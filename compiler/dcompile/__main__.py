"""The `dcompile` command."""

import gc
import os
import sys


def main() -> int:
    # Imports and trees make many objects and few cycles, so the usual rate of collection is waste.
    gc.set_threshold(100_000, 20, 100)
    from dcompile import cli

    status = cli.main()
    # So is taking the interpreter apart, once the output is flushed. Only a run has exit handlers.
    if status == 0 and sys.argv[1:2] != ["run"]:
        sys.stderr.flush()
        os._exit(0)
    gc.freeze()
    return status


if __name__ == "__main__":
    sys.exit(main())

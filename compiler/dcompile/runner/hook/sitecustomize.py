"""Let a local run ask any Python for its stack, and stop only the lead at a shared breakpoint.

Python imports this as it starts. It may be another Python than dcompile's: import little, and only
from the standard library.
"""

from __future__ import annotations

import os
import sys

# Seconds that another process waits for the lead to reach the same `breakpoint()`.
_WAIT_FOR_THE_LEAD = 5


def _answer_for_the_stack(folder: str) -> None:
    import faulthandler
    import signal

    # SIGURG is ignored by default, so it cannot harm a program that this one has replaced.
    file = os.open(f"{folder}/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(signal.SIGURG, file, all_threads=False)


def _share_breakpoints(folder: str, is_lead: bool) -> None:
    def stop(*args: object, **options: object) -> None:
        import pdb
        import time
        import zlib

        frame = sys._getframe(1)
        place = os.fsencode(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        mark, deadline = f"{folder}/at-{zlib.crc32(place)}", time.monotonic() + _WAIT_FOR_THE_LEAD
        if is_lead:
            open(mark, "w").close()
        while not is_lead and time.monotonic() < deadline:
            if os.path.exists(mark):
                return
            time.sleep(0.05)
        pdb.Pdb().set_trace(frame)

    sys.breakpointhook = stop


def _import_the_next() -> None:
    """Import the `sitecustomize` that this one hides, if there is one."""
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


def _main() -> None:
    folder, role = os.environ.get("DCOMPILE_STACKS", ""), os.environ.get("DCOMPILE_TERMINAL")
    if os.path.isdir(folder):
        _answer_for_the_stack(folder)
        if role and not os.environ.get("PYTHONBREAKPOINT"):
            _share_breakpoints(folder, role == "lead" and os.environ.get("LOCAL_RANK", "0") == "0")
    _import_the_next()


if __name__ == "sitecustomize":
    _main()

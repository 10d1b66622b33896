"""After Ctrl-C, give each program the signal that lets it save.

A Python program that handles SIGTERM gets that, as on a platform. One that does not would die of
it, and gets SIGINT instead, which it can catch as KeyboardInterrupt.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path

import psutil

from dcompile.runner.process import Process

_SHELL = re.compile(r"(ba|da|z|k)?sh")
_OF_A_WORKER = "TORCHELASTIC_RUN_ID"


def interrupt(process: Process) -> bool:
    """Send SIGINT where SIGTERM would kill a program. Return False if there is no such place."""
    group = [each for each in process.descendants() if _group_of(each) == process.pid]
    pythons = {each.pid: each for each in group if _program(each).startswith("python")}
    tops = [each for each in pythons.values() if _parents(each).isdisjoint(pythons)]
    chosen = {each.pid for each in tops if _wants_sigint(each)}
    if not chosen:
        return False
    above = {pid for top in tops if top.pid in chosen for pid in _parents(top)}
    signals = {}
    for each in group:
        if not chosen.isdisjoint({each.pid, *_parents(each)}):
            signals[each] = signal.SIGINT
        # A shell must not go on to its next command. A wrapper such as `uv run` would pass it on.
        elif each.pid not in above or _SHELL.fullmatch(_program(each)):
            signals[each] = signal.SIGTERM
    for each, number in signals.items():
        with contextlib.suppress(psutil.Error):
            each.send_signal(number)
    return True


def _wants_sigint(python: psutil.Process) -> bool:
    """For a launcher of the job's own, which passes either signal on, its workers decide."""
    try:
        children = [] if _OF_A_WORKER in python.environ() else python.children()
        workers = (each for each in children if _OF_A_WORKER in each.environ())
        status = Path(f"/proc/{next(workers, python).pid}/status").read_bytes()
    except (psutil.Error, OSError):
        return False
    found = re.search(rb"SigCgt:\s*(\w+)", status)
    caught = int(found[1], 16) << 1 if found else 0
    return bool(caught >> signal.SIGINT & 1) and not caught >> signal.SIGTERM & 1


def _group_of(process: psutil.Process) -> int | None:
    with contextlib.suppress(OSError):
        return os.getpgid(process.pid)
    return None


def _parents(process: psutil.Process) -> set[int]:
    with contextlib.suppress(psutil.Error):
        return {each.pid for each in process.parents()}
    return set()


def _program(process: psutil.Process) -> str:
    with contextlib.suppress(psutil.Error):
        return os.path.basename(process.exe())
    return ""

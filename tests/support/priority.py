"""A larger share of the cores, for programs that have fixed time limits of their own."""

import contextlib
import os
from pathlib import Path

from tests.support.folder import wait_for

_CPU = Path("/sys/fs/cgroup/cpu")
# Twice the test cluster's. Any other session has 1024.
_SHARES = 8192


@contextlib.contextmanager
def precedence():
    """This process and those that it starts come first. Without root and cgroup v1, they do not.

    `nice` would not do, since it ranks only the processes of one session.
    """
    if not os.access(_CPU / "cpu.shares", os.W_OK):
        yield
        return
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    [path] = [line.split(":", 2)[2] for line in lines if "cpu" in line.split(":")[1].split(",")]
    usual = _CPU / path.lstrip("/")
    own = usual / f"first-{os.getpid()}"
    own.mkdir()
    try:
        (own / "cpu.shares").write_text(str(_SHARES))
        (own / "cgroup.procs").write_text("0")
        yield
    finally:
        wait_for(lambda: _dissolve(own, usual))


def _dissolve(cgroup, parent):
    """A cgroup is busy until its last process has left or ended."""
    with contextlib.suppress(OSError):
        for pid in (cgroup / "cgroup.procs").read_text().split():
            (parent / "cgroup.procs").write_text(pid)
        cgroup.rmdir()
    return not cgroup.exists()

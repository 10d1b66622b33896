"""Run the node in new namespaces and cgroups, and remove all of it when the owner ends."""

import contextlib
import ctypes
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.cluster.layout import CONTROLLERS, Layout
from tests.support.folder import wait_for

_UNSHARE = "setpriv --pdeathsig=KILL unshare --kill-child --mount-proc".split()
_UNSHARE += "--cgroup --ipc --mount --net --pid --uts".split()
_PIDFD_OPEN = 434  # on x86-64 and on ARM


def main(files):
    owner = _pidfd(int(files.owner.read_text()))
    signal.signal(signal.SIGTERM, lambda *unused: sys.exit())
    try:
        with _cgroups(files.folder.name) as cgroups, _node(files, cgroups) as node:
            select.select([owner, _pidfd(node.pid)], [], [])
    finally:
        try:
            files.ended.touch()
            if not isinstance(sys.exc_info()[1], SystemExit):
                select.select([owner], [], [])  # the owner may still want the logs
        finally:
            shutil.rmtree(files.folder)


def _pidfd(pid):
    """conda-forge's Python is built without os.pidfd_open."""
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"cannot watch process {pid}")
    return descriptor


@contextlib.contextmanager
def _cgroups(name):
    """A cgroup for each controller, below ours, so that our own limits hold for the cluster."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = dict(line.split(":", 2)[1:] for line in lines)
    made = {}
    try:
        for controller in CONTROLLERS:
            folder = Path(f"/sys/fs/cgroup/{controller.removeprefix('name=')}{ours[controller]}")
            (folder / name).mkdir()
            made[controller] = folder / name
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (made["cpuset"] / setting).write_text((made["cpuset"].parent / setting).read_text())
        # By default, all daemons and pods together would get the share of one busy process.
        (made["cpu"] / "cpu.shares").write_text("4096")
        yield made.values()
    finally:
        for folder in made.values():
            wait_for(lambda folder=folder: _remove(folder))


def _remove(cgroup):
    """A cgroup is busy until the kernel has ended its last process."""
    with contextlib.suppress(OSError):
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    return not cgroup.exists()


@contextlib.contextmanager
def _node(files, cgroups):
    def enter_cgroups():
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    argv = [*_UNSHARE, sys.executable, "-m", "tests.support.cluster.node", files.folder]
    with subprocess.Popen(argv, preexec_fn=enter_cgroups) as node:
        try:
            files.namespaces.write_text(str(node.pid))
            _write_kubectl(files, node.pid)
            yield node
        finally:
            node.kill()


def _write_kubectl(files, pid):
    argv = [shutil.which("nsenter"), f"--net=/proc/{pid}/ns/net", shutil.which("kubectl")]
    files.bin.mkdir()
    (files.bin / "kubectl").write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    (files.bin / "kubectl").chmod(0o755)


if __name__ == "__main__":
    main(Layout(Path(sys.argv[1])))

"""Find out what this machine has: CPUs, GPUs, free ports and where its programs are."""

from __future__ import annotations

import os
import random
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections import deque
from itertools import takewhile
from typing import NamedTuple

import loky


class Hardware(NamedTuple):
    """The CPUs and GPUs that a local run may use."""

    cpus: int
    gpus: tuple[str, ...]  # as CUDA_VISIBLE_DEVICES takes them
    # Beside other jobs: the fraction of the cores after which this one's are pinned.
    first_core: float = 0


def detect() -> Hardware:
    return Hardware(loky.cpu_count(), _gpus())


def _gpus() -> tuple[str, ...]:
    """Return the visible GPUs. nvidia-smi lists them, since importing torch takes seconds."""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ()
    present = re.findall(r"(?m)^GPU (\d+):", listed.stdout)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return tuple(present)
    # CUDA itself stops at the first entry that is not a device.
    entries = map(str.strip, visible.split(","))
    return tuple(
        takewhile(lambda entry: entry in present or entry.startswith(("GPU-", "MIG-")), entries)
    )


def loopback() -> str:
    """Return the name of the loopback interface."""
    return next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")


# The ports returned most recently, which their users may not have bound yet.
_GIVEN_OUT: deque[int] = deque(maxlen=1000)


def free_port() -> int:
    """Return a free port below the ephemeral range, where no outgoing connection can take it."""
    for port in random.SystemRandom().sample(range(20000, 29000), 200):
        if port in _GIVEN_OUT:
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
            _GIVEN_OUT.append(port)
            return port
    raise OSError("no port between 20000 and 29000 is free")


def search_path() -> str:
    """Return the caller's PATH, with this Python's folders first unless it finds this one."""
    path = os.environ.get("PATH", os.defpath)
    own = (os.path.dirname(sys.executable), sysconfig.get_path("scripts"))
    if shutil.which(os.path.basename(sys.executable)) == sys.executable:
        return path
    return os.pathsep.join([*dict.fromkeys(own), path])

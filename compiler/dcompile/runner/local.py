"""This machine as one more platform, so that a local run follows the same plan as the others."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass

from dcompile.job import Job
from dcompile.machines.catalogue import Catalogue
from dcompile.plan import Feature, Offer, Wiring
from dcompile.problems import Problem
from dcompile.runner.hardware import Hardware, loopback

ADDRESS = "127.0.0.1"


@dataclass(frozen=True)
class Local:
    process_prefix: tuple[str, ...] = ()

    def machine(self, job: Job, catalogue: Catalogue, problems: list[Problem]) -> None:
        return None

    def offer(self, job: Job) -> Offer:
        return Offer(
            title="a local run",
            wiring=lambda role: Wiring(),  # the runner gives it to each node
            honours=frozenset(Feature) - {Feature.ELASTIC},
            needs_image=False,
            sets_workdir=True,
            carries=lambda value: True,
            # Left to itself, torchrun looks up this machine's name, which may not resolve.
            torchrun=(sys.executable, "-m", "torch.distributed.run", f"--local_addr={ADDRESS}"),
            process_prefix=self.process_prefix,
        )


def base_environment(job: Job, hardware: Hardware) -> dict[str, str]:
    """The caller's, with this Python first on the path."""
    defaults = {
        "PYTHONUNBUFFERED": "1",
        "GLOO_SOCKET_IFNAME": loopback(),
        "NCCL_SOCKET_IFNAME": loopback(),
        "OMP_NUM_THREADS": str(max(1, hardware.cpus // (job.nodes * job.processes))),
    }
    if not job.resources.gpus:
        defaults["ACCELERATE_USE_CPU"] = "true"  # or accelerate forms no group
    return {**defaults, **os.environ, "PATH": search_path()}


def search_path() -> str:
    path = os.environ.get("PATH", os.defpath)
    own = (os.path.dirname(sys.executable), sysconfig.get_path("scripts"))
    if shutil.which(os.path.basename(sys.executable)) == sys.executable:
        return path
    return os.pathsep.join([*dict.fromkeys(own), path])

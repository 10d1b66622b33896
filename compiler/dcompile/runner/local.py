"""This machine as one more platform, so that a local run follows the same plan as the others."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from functools import partial

from dcompile.job import Job, Mount
from dcompile.machines.catalogue import Catalogue
from dcompile.plan import Feature, Meeting, Offer
from dcompile.problems import BadValue, Problem, shown
from dcompile.runner.hardware import Hardware, loopback

ADDRESS = "127.0.0.1"


@dataclass(frozen=True)
class Local:
    process_prefix: tuple[str, ...] = ()

    def machine(self, job: Job, catalogue: Catalogue, problems: list[Problem]) -> None:
        return None

    def offer(self, job: Job) -> Offer:
        return Offer(
            name="local",
            title="a local run",
            mount=partial(_folder, job),
            wired=frozenset({Meeting.TORCH, Meeting.NODES}),
            provisions=False,
            honours=frozenset(Feature) - {Feature.ELASTIC},
            needs_image=False,
            sets_workdir=True,
            carries=lambda value: True,
            # Left to itself, torchrun looks up this machine's name, which may not resolve.
            torchrun=(sys.executable, "-m", "torch.distributed.run", f"--local_addr={ADDRESS}"),
            process_prefix=self.process_prefix,
        )


def _folder(job: Job, mount: Mount, uri: str) -> str:
    if "://" in uri or uri.startswith("azureml:"):
        raise BadValue(f"{shown(uri)} is not a folder of this machine", "give it a path")
    folder = os.path.normpath(job.folder / os.path.expanduser(uri))
    if not mount.writable and not os.path.exists(folder):
        raise BadValue(f"there is no folder {shown(uri)}")
    return folder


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

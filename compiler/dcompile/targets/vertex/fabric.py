"""GPUDirect on Vertex, which provides the adapters and leaves NCCL's settings to the job."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.diagnostics.problems import Problem
from dcompile.job import Job
from dcompile.machines.catalogue import Machine
from dcompile.machines.fabric import unused
from dcompile.plan import NodeSpec
from dcompile.plan.node_env import NodeEnv
from dcompile.targets import fabrics

_LIBRARIES = f"{fabrics.NVIDIA}/lib64"


def node_env(job: Job, machine: Machine | None) -> NodeEnv:
    if machine and machine.fabric == "TCPXO":
        # Vertex's pages name no step for it. This is the script's place on GKE.
        script, advice = f"{_LIBRARIES}/{fabrics.TCPXO_SCRIPT}", "NCCL may fall back to TCP"
        steps = (fabrics.libraries(_LIBRARIES), *fabrics.sourced(script, advice, is_certain=False))
        return NodeEnv({"NCCL_LIB_DIR": _LIBRARIES}, steps)
    return NodeEnv(steps=fabrics.sourced(fabrics.GIB_SCRIPT, "Vertex should provide it"))


def check(spec: NodeSpec) -> Iterator[Problem]:
    job, machine = spec.job, spec.machine
    if job.interconnect == "fast":
        yield from fabrics.needs_bash(job)
    elif machine and machine.fabric and spec.group.role == "worker" and job.nodes > 1:
        has_reducers = job.section("vertex").get("reduction_servers")
        if not (job.interconnect or has_reducers or fabrics.is_wired_by_hand(job, "vertex")):
            yield unused(job, machine.fabric, machine.name, (("vertex", "machine_type"),))

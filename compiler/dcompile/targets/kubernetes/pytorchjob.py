"""Kubeflow's PyTorchJob: a Master and Workers, or Workers alone when it is elastic."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dcompile.job import Job
from dcompile.plan import Feature, Meeting, Offer, Plan, Wiring
from dcompile.problems import Problem
from dcompile.targets.kubernetes.kubeflow import workload
from dcompile.targets.kubernetes.pod import base_offer
from dcompile.targets.kubernetes.rules import check_name

# The operator's RANK counts pods and its WORLD_SIZE processes, so only the PET_ variables are used.
FROM_PET = Wiring(
    steps=tuple(
        f'export {name}="$PET_{name}"' for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
    )
)


def offer(job: Job) -> Offer:
    base = replace(base_offer(job, "a PyTorchJob"), wired=frozenset({Meeting.TORCH, Meeting.NODES}))
    if job.min_nodes:
        # There torchrun does the restarting.
        return replace(
            base, honours=base.honours - {Feature.RESTARTS} | {Feature.ELASTIC}, rendezvous=True
        )
    return replace(base, wiring=lambda first: FROM_PET, pools=True)


def check(plan: Plan) -> Iterator[Problem]:
    return check_name(plan.job, "a PyTorchJob", 54, max(group.replicas for group in plan.groups))


def objects(plan: Plan) -> list[str]:
    types = {"chief": "Master", "worker": "Worker", "node": "Worker"}
    return workload(
        plan,
        "k8s/pytorchjob.yaml.j2",
        "pytorch",
        types,
        job=plan.job,
        processes=str(plan.job.processes),
    )

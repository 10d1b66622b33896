"""Kubernetes. Each kind of workload has a module, and all share one pod template."""

from __future__ import annotations

from dcompile.job import Job
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.needs import Needs
from dcompile.targets.k8s.in_effect import in_effect, overridden
from dcompile.targets.k8s.kinds import kind_for
from dcompile.targets.k8s.machines import billed, machine
from dcompile.targets.k8s.placement import gpu_source
from dcompile.targets.k8s.rules import check, check_bundle
from dcompile.targets.k8s.write import render, with_hash

__all__ = [
    "billed",
    "capabilities",
    "check",
    "check_bundle",
    "gpu_source",
    "in_effect",
    "machine",
    "overridden",
    "render",
    "with_hash",
]


def capabilities(job: Job, needs: Needs) -> Capabilities:
    return kind_for(job, needs).capabilities(job, needs)

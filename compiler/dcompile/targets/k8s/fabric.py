"""What a pod needs to use its node's fast network."""

from __future__ import annotations

from dcompile.job import Job
from dcompile.machines.catalogue import Machine
from dcompile.plan.node_env import NodeEnv


def node_env(job: Job, machine: Machine | None) -> NodeEnv:
    return NodeEnv()

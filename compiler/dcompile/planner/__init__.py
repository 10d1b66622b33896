"""Match a job's framework with a target's offer."""

from __future__ import annotations

from dataclasses import replace

from dcompile import frameworks
from dcompile.job import Gpu, Job
from dcompile.machines.catalogue import Catalogue, Machine
from dcompile.plan import Group, Offer, Plan
from dcompile.planner.features import unmet_features
from dcompile.planner.node import node_script
from dcompile.problems import Problem, Refusal
from dcompile.targets import Platform


def make_plan(job: Job, target: Platform, catalogue: Catalogue, problems: list[Problem]) -> Plan:
    """A plan is made even for a faulty job, so that one pass finds every fault."""
    machine = _machine(job, target, catalogue, problems)
    job = _on_machine(job, machine)
    offer = target.offer(job)
    framework = frameworks.framework(job.framework)
    native = framework.MEETING in offer.native and not framework.prefers_launcher(job)
    problems += unmet_features(job, offer, framework)
    groups = []
    for role, replicas in _roles(job, offer):
        env, script = node_script(job, offer, role, framework.launch(job, offer, native))
        groups.append(Group(role, replicas, job, machine, env, script))
    return Plan(job, offer, native, tuple(groups))


def _machine(
    job: Job, target: Platform, catalogue: Catalogue, problems: list[Problem]
) -> Machine | None:
    try:
        return target.machine(job, catalogue, problems)
    except Refusal as refused:
        problems.append(refused.problem)
        return None


def _on_machine(job: Job, machine: Machine | None) -> Job:
    if not machine or not machine.gpus:
        return job
    return replace(job, resources=replace(job.resources, gpu=Gpu(machine.gpu, machine.gpus)))


def _roles(job: Job, offer: Offer) -> list[tuple[str, int]]:
    if not offer.pools:
        return [("node", job.nodes)]
    return [("chief", 1), *([("worker", job.nodes - 1)] if job.nodes > 1 else [])]

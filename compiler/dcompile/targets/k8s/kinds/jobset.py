"""A JobSet: one Indexed Job, or one for each role. Unlike a Job, it restarts all pods together."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.diagnostics.problems import Problem
from dcompile.job import Job
from dcompile.manifest.render import fill
from dcompile.plan import Plan
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.features import Feature
from dcompile.plan.needs import Needs
from dcompile.targets.k8s import watch
from dcompile.targets.k8s.kinds.base import pod_capabilities
from dcompile.targets.k8s.kinds.job import indexed_network
from dcompile.targets.k8s.names import check_name
from dcompile.targets.k8s.pod import Objects, metadata, pod_template

# They become part of each pod's name.
_SHORT = {"parameter_server": "ps", "evaluator": "eval"}


def _name(role: str) -> str:
    return _SHORT.get(role, role)


def capabilities(job: Job, needs: Needs) -> Capabilities:
    groups = job.groups()
    # A success policy names whole Jobs, so a first node that ends the job needs one of its own.
    per_group = bool(job.roles) or needs.ends_with_first(job)

    def host(index: int) -> str:
        group = next(group for group in reversed(groups) if group.first <= index)
        role, place = (_name(group.role), index - group.first) if per_group else ("node", index)
        return f"{job.name}-{role}-0-{place}.{job.name}"

    network = indexed_network(job, host)
    return pod_capabilities(
        job, "a JobSet", network, Feature.TIMEOUT, Feature.RESTARTS, per_group=per_group
    )


def check(plan: Plan) -> Iterator[Problem]:
    tightest = max(
        plan.specs, key=lambda spec: len(_name(spec.group.role) + str(spec.group.replicas - 1))
    )
    return check_name(
        plan.job, "a JobSet", 52 - len(_name(tightest.group.role)), tightest.group.replicas
    )


def objects(plan: Plan) -> Objects:
    job, own = plan.job, {"restartPolicy": "Never"}
    jobs = [
        (
            _name(spec.group.role),
            spec.group.replicas,
            pod_template(plan, spec, "trainer", own, prefix=watch.prefix(plan, spec)),
        )
        for spec in plan.specs
    ]
    text = fill(
        "k8s/jobset.yaml.j2",
        metadata=metadata(job),
        restarts=job.max_restarts,
        timeout=job.timeout,
        leader=jobs[0][0] if plan.ends_with_first else None,
        jobs=jobs,
        uncounted=watch.is_wanted(job) and watch.RESTART,
    )
    return Objects(text)

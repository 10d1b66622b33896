"""An Indexed Job and a headless Service, which need no operator."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.job import Job
from dcompile.plan import ALONE, PORT, Offer, Plan, Wiring
from dcompile.problems import Problem
from dcompile.render import render
from dcompile.targets.kubernetes.pod import base_offer, metadata, pod_template
from dcompile.targets.kubernetes.rules import check_name


def offer(job: Job) -> Offer:
    head = {"MASTER_ADDR": f"{job.name}-0.{job.name}", "MASTER_PORT": str(PORT)}
    # Kubernetes adds the index after our variables, so none of them can refer to it.
    wiring = Wiring(head, ('export NODE_RANK="$JOB_COMPLETION_INDEX"',)) if job.nodes > 1 else ALONE
    return base_offer(job, "a Kubernetes Job", lambda role: wiring)


def check(plan: Plan) -> Iterator[Problem]:
    return check_name(plan.job, "a Job", 61, plan.job.nodes)


def objects(plan: Plan) -> list[str]:
    job, [group] = plan.job, plan.groups
    workload = render(
        "k8s/job.yaml.j2",
        metadata=metadata(job),
        nodes=job.nodes,
        # One lost pod fails them all, so each restart costs as many failures as there are pods.
        backoff_limit=job.max_restarts * job.nodes,
        timeout=job.timeout,
        pod=pod_template(group, "trainer", restartPolicy="Never", subdomain=job.name),
    )
    return [
        workload,
        render("k8s/service.yaml.j2", metadata=metadata(job, workload=False), name=job.name),
    ]

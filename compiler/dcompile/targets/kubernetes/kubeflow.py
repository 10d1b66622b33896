"""What Kubeflow's PyTorchJob, TFJob and MPIJob have in common."""

from __future__ import annotations

from collections.abc import Mapping

from dcompile.plan import Plan
from dcompile.render import render
from dcompile.targets.kubernetes.pod import metadata, pod_template


def workload(
    plan: Plan,
    template: str,
    container: str,
    types: Mapping[str, str],
    in_place: bool = True,
    **view: object,
) -> list[str]:
    """`types` gives the operator's name for each role.

    With `in_place`, the operator restarts containers, adds up their restarts, and fails the job on
    reaching the limit. Otherwise the limit counts starts of the launcher after its first.
    """
    job = plan.job
    retries = bool(in_place and job.max_restarts)
    run_policy = {
        # Or the pods that only serve would stay up.
        "cleanPodPolicy": "Running",
        "backoffLimit": job.max_restarts * plan.machines + 1 if retries else job.max_restarts,
        **({"activeDeadlineSeconds": job.timeout} if job.timeout else {}),
    }
    replicas = [(types[g.role], g.replicas, pod_template(plan, g, container)) for g in plan.groups]
    return [
        render(
            template,
            metadata=metadata(job),
            run_policy=run_policy,
            restart_policy="OnFailure" if retries else "Never",
            replicas=replicas,
            **view,
        )
    ]

"""The metadata and the pod template that every kind shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dcompile.job import Job, Resources
from dcompile.plan import Feature, Group, Offer, Wiring
from dcompile.render import Ready, as_yaml, render
from dcompile.targets.kubernetes import placement
from dcompile.targets.patches import merged, read_yaml
from dcompile.units import size_text

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def base_offer(job: Job, title: str, wiring: Callable[[str], Wiring]) -> Offer:
    """What any kind can do through its pods."""
    honours = {
        Feature.CPU,
        Feature.MEMORY,
        Feature.DISK,
        Feature.SHM,
        Feature.RESTARTS,
    }
    settings = job.section("k8s")
    if "provider" in settings or settings.get("node_selector"):
        honours.add(Feature.SPOT)
    return Offer(
        title=title,
        wiring=wiring,
        honours=frozenset(honours),
        hints={
            Feature.CODE: "build it into the image",
            Feature.SPOT: "set k8s.provider, or select spot nodes with k8s.node_selector",
        },
        sets_workdir=True,
    )


def metadata(job: Job, workload: bool = True) -> dict[str, Any]:
    settings = job.section("k8s")
    labels, annotations = dict(job.labels), {}
    if workload:
        labels |= {QUEUE_LABEL: settings["queue"]} if "queue" in settings else {}
        annotations = {
            "kubernetes.io/description": job.description,
            **settings.get("annotations", {}),
        }
    fields = {
        "name": job.name,
        "namespace": settings.get("namespace"),
        "labels": labels,
        "annotations": _present(annotations),
    }
    return {name: value for name, value in fields.items() if value}


def pod_template(group: Group, container: str, **spec: object) -> Ready:
    """`spec` holds the fields of the pod that the kind decides."""
    job, settings = group.job, group.job.section("k8s")
    *shell, script = group.script.argv()
    text = render(
        "k8s/pod.yaml.j2",
        # Istio's sidecar would outlive the training, and keep the job from ending.
        labels={"sidecar.istio.io/inject": "false", **job.labels},
        annotations=_present(settings.get("annotations", {})),
        spec=list(spec.items()),
        service_account=settings.get("service_account"),
        priority_class=settings.get("priority_class"),
        pull_secrets=settings.get("image_pull_secrets"),
        node_selector=placement.node_selector(job, group.machine),
        tolerations=placement.tolerations(job),
        container=container,
        image=job.image,
        workdir=job.workdir,
        shell=shell,
        script=script,
        env=list(group.env.items()),
        resources=_resources(job.resources, placement.gpu_resource(job)),
        shm=job.resources.shm and size_text(job.resources.shm),
    )
    if not settings.get("pod_patch") and not settings.get("container_patch"):
        return Ready(text)
    pod = read_yaml(text)
    containers = pod["spec"]["containers"]
    containers[0] = merged(containers[0], settings.get("container_patch", {}), by_name=True)
    return as_yaml(merged(pod, settings.get("pod_patch", {}), by_name=True))


def _resources(needs: Resources, gpu_resource: str) -> dict[str, dict[str, str]]:
    """CPU has no limit, which would only throttle the data loaders."""
    memory = needs.memory and size_text(needs.memory)
    requests = {
        "cpu": needs.cpu and _cpus(needs.cpu),
        "memory": memory,
        "ephemeral-storage": needs.disk and size_text(needs.disk),
    }
    limits = {"memory": memory, gpu_resource: str(needs.gpus) if needs.gpus else None}
    stated = {"requests": _present(requests), "limits": _present(limits)}
    return {name: amounts for name, amounts in stated.items() if amounts}


def _cpus(cpus: float) -> str:
    return str(int(cpus)) if cpus == int(cpus) else f"{round(cpus * 1000)}m"


def _present(mapping: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if value is not None}

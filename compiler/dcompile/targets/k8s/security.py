"""Make a pod pass Pod Security's `restricted` level, and report what cannot."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dcompile.diagnostics.problems import Key, Problem
from dcompile.job import Job
from dcompile.plan import Plan
from dcompile.plan.needs import Rendezvous, Start

_KEY: Key = ("k8s", "pod_security")
# The kubelet refuses an image whose user is root, or has a name, unless the pod gives a number.
_OF_POD = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
_OF_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def is_restricted(job: Job) -> bool:
    return job.section("k8s").get("pod_security") == "restricted"


def pod_patch(job: Job, container: str) -> dict[str, Any]:
    if not is_restricted(job):
        return {}
    own = {"name": container, "securityContext": _OF_CONTAINER}
    return {"spec": {"securityContext": _OF_POD, "containers": [own]}}


def check(plan: Plan) -> Iterator[Problem]:
    job = plan.job
    if not is_restricted(job):
        return
    for mount, uri, _ in plan.mounts:
        if uri.startswith(("/", "nfs:")) and (own := mount.uri_for("k8s")):
            message = "the restricted level allows neither a folder of the host nor NFS"
            yield Problem("mount", own.key, message, "use pvc://CLAIM/SUBPATH", (_KEY,))
    if job.interconnect == "fast" and job.section("k8s").get("provider") in ("gke", "aks"):
        message = "this provider's fast network needs more than the restricted level allows"
        hint = "use a namespace of the privileged level, and remove k8s.pod_security"
        yield Problem("interconnect", ("interconnect",), message, hint, (_KEY,))
    is_mpijob = plan.rendezvous is Rendezvous.MPI and plan.start is Start.DRIVER
    if is_mpijob and "sshAuthMountPath" not in str(job.section("k8s").get("patch")):
        message = "an MPIJob's sshd runs as root, which the restricted level forbids"
        hint = "give it a user's sshAuthMountPath, and the workers an sshd command, in k8s.patch"
        yield Problem("unsupported", _KEY, message, hint, (("framework",),))

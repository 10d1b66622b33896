"""Read a Job or a JobSet."""

from __future__ import annotations

from dcompile import units
from dcompile.importers.fields import Field
from dcompile.importers.kubernetes.metadata import JOB_DEFAULTS, skip_defaults
from dcompile.importers.kubernetes.pod import read_pod
from dcompile.importers.reading import Pool, Reading
from dcompile.problems import counted

_SERVERS = {"ps": "parameter_server", "eval": "evaluator", "evaluator": "evaluator"}


def read_timeout(spec: Field, reading: Reading) -> None:
    seconds = spec["activeDeadlineSeconds"].number()
    reading.set(("timeout",), seconds and units.duration_text(seconds))


def read_restarts(limit: Field, failures: int, pods: int, reading: Reading) -> None:
    """One restart of the group costs a failure of each pod."""
    restarts = -(-failures // pods)
    reading.set(("max_restarts",), restarts)
    if failures % pods:
        limit.warn(f"this limit becomes {counted(restarts, 'restart')} of the whole group")


def _pool(role: str, spec: Field, origin: Field, copies: int, reading: Reading) -> Pool:
    pods = spec["parallelism"].number(1)
    if spec["completions"].number(pods) != pods:
        spec["completions"].warn("all of a job's nodes run together, so nodes is the parallelism")
    skip_defaults(spec, JOB_DEFAULTS)
    skip_defaults(spec, {"podReplacementPolicy": "TerminatingOrFailed"})
    spec.skip("completionMode", "selector")
    # It names a Service, and dcompile brings its own.
    spec["template"]["spec"].skip("subdomain")
    read_timeout(spec, reading)
    return read_pod(role, max(1, pods * copies), origin, spec["template"], reading)


def read_job(spec: Field, reading: Reading) -> None:
    pool = _pool("node", spec, spec, 1, reading)
    read_restarts(spec["backoffLimit"], spec["backoffLimit"].number(), pool.replicas, reading)
    reading.pools.append(pool)


def read_jobset(spec: Field, reading: Reading) -> None:
    reading.set(("max_restarts",), spec["failurePolicy"]["maxRestarts"].number())
    items = spec["replicatedJobs"].required().items()
    for index, item in enumerate(items):
        name, job = item["name"].text(), item["template"]["spec"]
        copies = item["replicas"].number(1)
        leads = index == 0 and copies * job["parallelism"].number(1) == 1
        role = _SERVERS.get(name, "chief" if leads else "worker")
        if any(pool.role == role for pool in reading.pools):
            item.drop("a job has one pool of workers")
            continue
        pool = _pool("node" if len(items) == 1 else role, job, item, copies, reading)
        if job["backoffLimit"].number():
            job["backoffLimit"].warn("single pods are not retried", "set max_restarts")
        pool.rest = item.take_rest()
        reading.pools.append(pool)
    spec.skip("replicatedJobs")
    # These name the replicated jobs, which dcompile names anew.
    spec["coordinator"].drop("node 0 is the coordinator")
    targets = spec["successPolicy"]["targetReplicatedJobs"]
    if targets.items():
        spec.skip("successPolicy")
        if targets.texts() not in (["chief"], ["head"]) and len(items) > 1:
            targets.warn("the success policy is left out: the framework decides when the job ends")

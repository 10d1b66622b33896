"""Vertex AI custom jobs: the chief in pool 0, the other nodes in pool 1."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from dcompile import gpus, words
from dcompile.job import GPU, Gpu, Job, Resources
from dcompile.machines.catalogue import Catalogue, Machine, accelerator_for
from dcompile.machines.pick import Cloud, choose
from dcompile.plan import ALONE, Feature, Group, Offer, Plan, Wiring
from dcompile.problems import Problem, Refusal, choose_from
from dcompile.render import as_json, render
from dcompile.targets.header import header
from dcompile.targets.patches import patched, read_yaml
from dcompile.targets.vertex.rules import MAX_ENV, check
from dcompile.units import GIB

__all__ = ["check", "files", "machine", "offer"]

_AS_GIVEN = ("service_account", "network", "output_dir", "tensorboard", "reservation")
_ACCELERATOR = ("vertex", "accelerator_type")
# Vertex's own RANK and MASTER_ADDR are undocumented and may count reduction servers.
_FROM_CLUSTER_SPEC = """place=$(python3 -c '
import json, os
spec = json.loads(os.environ["CLUSTER_SPEC"])
host, port = spec["cluster"]["workerpool0"][0].rsplit(":", 1)
print("MASTER_ADDR=%s MASTER_PORT=%s NODE_RANK=%d" % (host, port, {rank}))')"""


def machine(job: Job, catalogue: Catalogue, problems: list[Problem]) -> Machine:
    cloud = Cloud("Vertex", catalogue.rows("vertex"), ("vertex", "machine_type"))
    settings = job.section("vertex")
    pin, accelerator = settings.get("machine_type"), settings.get("accelerator_type")
    needs = (
        _with_accelerator(cloud, job.resources, pin, accelerator) if accelerator else job.resources
    )
    try:
        chosen = choose(cloud, needs, pin, problems)
    except Refusal as refused:
        raise Refusal(
            replace(refused.problem, related=(*refused.problem.related, _ACCELERATOR))
        ) from None
    if chosen.status != "unknown" or not chosen.gpus:
        return chosen
    return chosen._replace(accelerator=_accelerator_of_unknown(cloud, chosen, accelerator))


def _with_accelerator(
    cloud: Cloud, needs: Resources, pin: str | None, accelerator: str
) -> Resources:
    named = {row.accelerator: row.gpu for row in cloud.rows if row.gpu}
    model = named.get(accelerator.upper()) or gpus.model_named(accelerator)
    pinned = [row for row in cloud.rows if pin and row.name.lower() == pin.lower()]
    if not set(gpus.variants(model)) & set(named.values()) and (pinned or not pin):
        message = f"Vertex has no accelerator named {accelerator}"
        raise Refusal(Problem("gpu-model", _ACCELERATOR, message, choose_from(accelerator, named)))
    asked = needs.gpu or Gpu(None, min((row.gpus for row in pinned if row.gpus), default=1))
    if not asked.number or not set(gpus.variants(asked.model or model)) & set(gpus.variants(model)):
        message = f"the accelerator is {accelerator}, but resources.gpu is {gpus.gpu_text(asked)}"
        raise Refusal(Problem("gpu-model", _ACCELERATOR, message, "keep one of the two", (GPU,)))
    narrowest = min(model, asked.model or model, key=lambda each: len(gpus.variants(each)))
    return replace(needs, gpu=Gpu(narrowest, asked.number))


def _accelerator_of_unknown(cloud: Cloud, chosen: Machine, pinned: str | None) -> str:
    """Vertex takes a count only together with a type, and its parser refuses a made-up type."""
    known = [
        row.gpu for row in cloud.rows if row.gpu and row.gpu in gpus.variants(chosen.gpu or "")
    ]
    if known:
        return accelerator_for(min(known), cloud.rows)
    if pinned:
        return pinned.upper()
    message = f"Vertex needs the name of the accelerator on {chosen.name}"
    raise Refusal(
        Problem("gpu-model", GPU, message, "set vertex.accelerator_type", (cloud.pin_key,))
    )


def offer(job: Job) -> Offer:
    return Offer(
        title="Vertex",
        wiring=partial(_wiring, job),
        honours=frozenset({Feature.CPU, Feature.MEMORY, Feature.DISK, Feature.SPOT}),
        hints={Feature.CODE: "build it into the image"},
        pools=True,
        carries=_carries,
        max_env=MAX_ENV,
    )


def _wiring(job: Job, role: str) -> Wiring:
    if job.nodes == 1:
        return ALONE
    rank = "0" if role == "chief" else 'spec["task"]["index"] + 1'
    return Wiring(steps=(_FROM_CLUSTER_SPEC.format(rank=rank), "export $place"))


def _carries(value: str) -> bool:
    """The service answers 400 to an empty value, and has done so to an apostrophe."""
    return bool(value) and "'" not in value and words.is_inert(value)


def files(plan: Plan, folder: Path) -> dict[str, str]:
    job, settings = plan.job, plan.job.section("vertex")
    strategy = "FLEX_START" if settings.get("flex_start") else "SPOT" if job.spot else None
    spec = render(
        "vertex/config.yaml.j2",
        pools=[_pool(group) for group in plan.groups],
        timeout=job.timeout and f"{job.timeout}s",
        strategy=strategy,
        # A static group cannot take a single replica back after a pre-emption.
        restart_together=job.nodes > 1,
        scheduled=job.timeout or strategy or job.nodes > 1,
        **{key: settings.get(key) for key in _AS_GIVEN},
    )
    spec = patched(spec, settings.get("patch"), ("vertex", "patch"))
    labels = {"labels": dict(job.labels)} if job.labels else {}
    request = {"displayName": job.name, **labels, "jobSpec": read_yaml(spec)}
    opening = header(job, f"Submit: {_gcloud(job)}", described=True)
    return {"config.yaml": opening + spec, "request.json": as_json(request)}


def _pool(group: Group) -> dict[str, object]:
    disk = {
        "bootDiskType": group.job.section("vertex").get("disk_type"),
        "bootDiskSizeGb": math.ceil((group.job.resources.disk or 0) / GIB),
    }
    *shell, script = group.script.argv()
    return {
        "replicas": group.replicas,
        "machine": group.machine,
        "disk": {name: value for name, value in disk.items() if value},
        "image": group.job.image,
        "shell": shell,
        "script": script,
        "env": list(group.env.items()),
    }


def _gcloud(job: Job) -> str:
    settings = job.section("vertex")
    flags = {
        "project": settings.get("project"),
        "region": settings.get("region", "REGION"),
        "display-name": job.name,
        "labels": ",".join(f"{name}={value}" for name, value in job.labels.items()),
        "config": "config.yaml",
    }
    return "gcloud ai custom-jobs create " + words.join(f"--{k}={v}" for k, v in flags.items() if v)

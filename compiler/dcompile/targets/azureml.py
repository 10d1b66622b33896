"""Azure ML command jobs. Azure's own PyTorch distribution starts each process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from dcompile import units, words
from dcompile.job import Job
from dcompile.machines.catalogue import Catalogue, Machine
from dcompile.machines.pick import Cloud, choose
from dcompile.plan import Feature, Meeting, Offer, Plan, Wiring
from dcompile.problems import Problem, shown
from dcompile.render import render
from dcompile.targets.header import header
from dcompile.targets.patches import patched


def machine(job: Job, catalogue: Catalogue, problems: list[Problem]) -> Machine | None:
    settings = job.section("azureml")
    if "compute" in settings and "instance_type" not in settings:
        return None  # the cluster fixes the size, and only its owner knows which
    cloud = Cloud("Azure ML", catalogue.rows("azureml"), ("azureml", "instance_type"))
    return choose(cloud, job.resources, settings.get("instance_type"), problems)


def offer(job: Job) -> Offer:
    settings = job.section("azureml")
    honours = {Feature.CODE, Feature.CPU, Feature.MEMORY, Feature.SHM}
    return Offer(
        title="Azure ML",
        # With one process for each node, the distribution sets the three variables.
        wiring=lambda role: Wiring(),
        honours=frozenset(honours if "compute" in settings else {*honours, Feature.SPOT}),
        hints={
            Feature.SPOT: "the cluster's tier decides; without azureml.compute it is serverless",
            Feature.DISK: "the VM size fixes the disk",
        },
        native=frozenset({Meeting.TORCH}),
        needs_image="environment" not in settings,
        carries=lambda value: bool(value) and value.isprintable() and words.is_inert(value),
    )


def check(plan: Plan) -> Iterator[Problem]:
    for name in plan.job.labels:
        if not name.strip():
            yield Problem(
                "label", ("labels", name), f"{shown(name)} cannot be a tag's name", at_key=True
            )


def files(plan: Plan, folder: Path) -> dict[str, str]:
    job, [group] = plan.job, plan.groups
    settings = job.section("azureml")
    serverless = "compute" not in settings
    text = render(
        "azureml/job.yaml.j2",
        job=job,
        experiment=settings.get("experiment"),
        identity=settings.get("identity"),
        environment=_reference(settings.get("environment")),
        compute=_reference(settings.get("compute")),
        instance_type=group.machine.name if group.machine and serverless else None,
        spot=job.spot and serverless,
        code=job.code and Path(os.path.relpath(job.code, folder)).as_posix(),
        command=group.script.one_line(),
        env=dict(group.env),
        tags=dict(job.labels),
        processes=job.processes if plan.native else 1,
        shm=job.resources.shm and "{}{}".format(*units.size_parts(job.resources.shm)),
    )
    text = patched(text, settings.get("patch"), ("azureml", "patch"))
    return {"job.yaml": header(job, "Submit: az ml job create -f job.yaml") + text}


def _reference(name: str | None) -> str | None:
    return name and "azureml:" + name.removeprefix("azureml:")

"""Choose a machine that has a fast network, for `interconnect: fast`."""

from __future__ import annotations

from dcompile.diagnostics.problems import Key, Problem, Refusal
from dcompile.diagnostics.wording import listing
from dcompile.job import GPU, Job, Resources
from dcompile.machines.catalogue import Machine
from dcompile.machines.pick import Cloud, choose, has_model
from dcompile.values import accelerators
from dcompile.values.accelerators import NO_ACCELERATOR

INTERCONNECT: Key = ("interconnect",)


def choose_for(
    job: Job, cloud: Cloud, resources: Resources, pin: str | None, problems: list[Problem]
) -> Machine:
    """As `choose`, but under `interconnect: fast` only a machine with a fast network will do."""
    if job.interconnect != "fast":
        return choose(cloud, resources, pin, problems)
    if pin:
        return with_fabric(cloud, choose(cloud, resources, pin, problems))
    chosen = choose(cloud._replace(rows=fast_rows(cloud, resources)), resources, None, problems)
    return chosen._replace(reason=f"{chosen.reason}, among those with {chosen.fabric}")


def with_fabric(cloud: Cloud, pinned: Machine) -> Machine:
    """Return the pinned machine. Raises Refusal unless it is known to have a fast network."""
    if pinned.fabric:
        return pinned
    message, hint = f"{pinned.name} has no fast network", _choices(cloud, pinned.model)
    if pinned.status == "unknown":
        message = f"the fast network of {pinned.name} is not known"
        hint = "add the machine, with its fabric, to the `machines` file of dcompile.yaml"
    raise Refusal(Problem("interconnect", INTERCONNECT, message, hint, (cloud.pin_key,)))


def fast_rows(cloud: Cloud, resources: Resources) -> list[Machine]:
    """Return the machines with a fast network and exactly these GPUs. Raises Refusal if none."""
    gpu = resources.accelerator or NO_ACCELERATOR
    rows = [row for row in cloud.rows if row.fabric and row.pickable and row.gpus == gpu.count]
    if rows := [row for row in rows if has_model(row, gpu.model)]:
        return rows
    has = f"with {accelerators.gpu_text(gpu)}" if gpu.count else "without GPUs"
    message = f"no machine of {cloud.title} {has} is known to have a fast network"
    hint = _choices(cloud, gpu.model)
    raise Refusal(Problem("interconnect", INTERCONNECT, message, hint, (GPU, cloud.pin_key)))


def _choices(cloud: Cloud, model: str | None) -> str:
    rows = [row for row in cloud.rows if row.fabric and row.pickable and row.model]
    family = accelerators.family(model) if model else None
    rows = [row for row in rows if has_model(row, family)] or rows
    named = dict.fromkeys(f"{accelerators.family(row.model or '')}:{row.gpus}" for row in rows)
    return f"use {listing(list(named)[-8:])}, or set interconnect to tcp"


def unused(job: Job, fabric: str, machine: str, related: tuple[Key, ...] = ()) -> Problem:
    message = f"{job.nodes} nodes would talk over TCP, and leave the {fabric} of {machine} unused"
    hint = "set interconnect to fast, or to tcp if that is meant"
    return Problem("fabric-unused", GPU, message, hint, (*related, ("nodes",), INTERCONNECT))

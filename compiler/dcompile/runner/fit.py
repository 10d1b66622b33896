"""Fit a job to this machine, and share the GPUs out among its nodes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from dcompile.job import Gpu, Job
from dcompile.problems import counted
from dcompile.runner.hardware import Hardware

# So many processes take turns on any CPU, and that is enough to show that a job starts.
ALWAYS_FIT = 8


class Fit(NamedTuple):
    job: Job  # as it will run
    devices: tuple[tuple[str, ...], ...]  # each node's GPUs
    shrunk: bool


def fit(job: Job, hardware: Hardware) -> Fit:
    gpus = _gpus_per_node(job, len(hardware.gpus))
    nodes, processes = job.nodes, job.processes
    if gpus and nodes * gpus > len(hardware.gpus):
        nodes, each = _shrink(nodes, gpus, len(hardware.gpus))
        processes, gpus = max(1, processes * each // gpus), each
    elif not gpus and nodes * processes > max(ALWAYS_FIT, hardware.cpus):
        nodes, processes = _shrink(nodes, processes, max(2, hardware.cpus))
    fitted = replace(
        job,
        nodes=nodes,
        min_nodes=job.min_nodes and min(job.min_nodes, nodes),
        nproc_per_node=processes,
        resources=replace(job.resources, gpu=Gpu(None, gpus)),
    )
    devices = tuple(hardware.gpus[node * gpus : (node + 1) * gpus] for node in range(nodes))
    return Fit(
        fitted,
        devices,
        (nodes, processes) != (job.nodes, job.processes) or 0 < gpus < job.resources.gpus,
    )


def _gpus_per_node(job: Job, present: int) -> int:
    """A job that does not mention GPUs gets them if there is one for each process."""
    if job.resources.gpu is None:
        return job.processes if job.nodes * job.processes <= present else 0
    return job.resources.gpus if present else 0


def _shrink(nodes: int, each: int, room: int) -> tuple[int, int]:
    """Two nodes come first, since mistakes between nodes are the ones that one node hides."""
    each = min(each, room // min(nodes, 2, room))
    return min(nodes, room // each), each


def shape(job: Job) -> str:
    gpus = counted(job.nodes * job.resources.gpus, "GPU") if job.resources.gpus else "CPU"
    return f"{counted(job.nodes, 'node')} x {counted(job.processes, 'process')} on {gpus}"

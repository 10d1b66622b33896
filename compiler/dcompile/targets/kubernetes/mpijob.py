"""Kubeflow's MPIJob: a launcher runs mpirun, over ssh, on workers that run sshd."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dcompile.job import Job
from dcompile.plan import Meeting, Offer, Plan, Start
from dcompile.problems import Problem
from dcompile.targets.kubernetes.kubeflow import workload
from dcompile.targets.kubernetes.pod import base_offer
from dcompile.targets.kubernetes.rules import check_name

_IMPLEMENTATIONS = {"openmpi": "OpenMPI", "mpich": "MPICH", "intel": "Intel"}


def offer(job: Job) -> Offer:
    return replace(
        base_offer(job, "an MPIJob"),
        native={Meeting.MPI: Start.DRIVER},
        wired=frozenset(),
        pools=True,
    )


def check(plan: Plan) -> Iterator[Problem]:
    return check_name(plan.job, "an MPIJob", 54, plan.job.nodes)


def objects(plan: Plan) -> list[str]:
    return workload(
        plan,
        "k8s/mpijob.yaml.j2",
        "mpi",
        {"launcher": "Launcher", "worker": "Worker"},
        in_place=False,
        slots=plan.job.processes,
        implementation=_IMPLEMENTATIONS[plan.job.section("mpi").get("implementation", "openmpi")],
    )

"""The rules that hold on every target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dcompile.diagnostics.problems import Problem
from dcompile.job import Job
from dcompile.rules import (
    command,
    credentials,
    framework,
    services,
    shipping,
    storage,
    tpus,
    unexpanded,
    variables,
)


def check_job(job: Job) -> Iterator[Problem]:
    """Yield the problems that the job has on any target."""
    yield from framework.check(job)
    yield from services.check(job)
    yield from tpus.check(job)
    yield from storage.check(job)
    yield from shipping.check(job)
    for variant in filter(None, (job, job.local, *(role.job for role in job.roles.values()))):
        for rules in (command, variables, unexpanded, credentials):
            yield from (replace(problem, scope=variant.scope) for problem in rules.check(variant))

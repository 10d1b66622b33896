"""The rules that hold on every target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dcompile.job import Job
from dcompile.problems import Problem
from dcompile.rules import command, variables


def check_job(job: Job) -> Iterator[Problem]:
    """The rules that need no target."""
    for variant in filter(None, (job, job.local)):
        for problem in (*command.check(variant), *variables.check(variant)):
            yield replace(problem, scope=variant.scope)

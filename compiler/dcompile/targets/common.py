"""Checks and wording that several targets share."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.job import Job
from dcompile.problems import Key, Problem


def long_name(job: Job, limit: int, where: str, related: tuple[Key, ...] = ()) -> Iterator[Problem]:
    if len(job.name) > limit:
        message = f"the name has {len(job.name)} characters, and {where} has room for {limit}"
        hint = f"shorten it by {len(job.name) - limit}"
        yield Problem("name-length", ("name",), message, hint, related)

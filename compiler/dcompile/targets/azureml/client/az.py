"""az's command lines."""

from __future__ import annotations

import re
from typing import Any

from dcompile.submission.calls import Call, Run
from dcompile.submission.jobs import Facts, Submission

# Otherwise az offers to install a missing extension, or does so without asking.
_ENV = {"AZURE_EXTENSION_USE_DYNAMIC_INSTALL": "no"}
_FLAGS = {
    "subscription": "--subscription",
    "resource_group": "--resource-group",
    "workspace": "--workspace-name",
}
_NOT_FOUND = 3  # the exit status of a `show` command


def az(*words: str, timeout: float = 120) -> Call:
    return Call(("az", *words, "--output=json", "--only-show-errors"), env=_ENV, timeout=timeout)


def ml_job(place: Facts, verb: str, name: str, *words: str, timeout: float = 120) -> Call:
    pinned = (f"{flag}={place[key]}" for key, flag in _FLAGS.items() if key in place)
    return az("ml", "job", verb, f"--name={name}", *words, *pinned, timeout=timeout)


def show(submission: Submission, run: Run) -> dict[str, Any] | None:
    """Return the job, or None if its workspace has no such job."""
    reply = run(ml_job(submission.place, "show", submission.id))
    # A workspace or a subscription that cannot be seen gives the same exit status.
    no_job = re.search(rf"\b(Job|Run) \W?{re.escape(submission.id)}\W? (was )?not found", reply.err)
    if reply.status == _NOT_FOUND and no_job:
        return None
    return reply.mapping()

"""Secrets in Secret Manager."""

from __future__ import annotations

import re
from functools import partial

from dcompile.diagnostics.problems import BadValue
from dcompile.diagnostics.wording import shown
from dcompile.job import Job, Secret
from dcompile.plan.secrets import SecretStore


def store(job: Job) -> SecretStore:
    return SecretStore(partial(_address, job))


def _address(job: Job, secret: Secret) -> str:
    found = re.fullmatch(
        r"(projects/[^/\s]+/secrets/)?[\w-]{1,255}(/versions/[\w-]+)?", secret.name, re.ASCII
    )
    if not found:
        hint = "use letters, digits, _ and -, or projects/PROJECT/secrets/NAME"
        raise BadValue(f"{shown(secret.name)} cannot be a name in Secret Manager", hint)
    project = job.section("vertex").get("project")
    if not found[1] and not project:
        raise BadValue("the secret's full name needs a project", "set vertex.project")
    prefix = "" if found[1] else f"projects/{project}/secrets/"
    return prefix + secret.name + ("" if found[2] else "/versions/latest")

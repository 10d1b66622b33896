"""Secrets in Secrets Manager."""

from __future__ import annotations

import re

from dcompile.diagnostics.problems import BadValue
from dcompile.diagnostics.wording import shown
from dcompile.job import Job, Secret
from dcompile.plan.secrets import SecretStore


def store(job: Job) -> SecretStore:
    return SecretStore(_address)


def _address(secret: Secret) -> str:
    """Return the secret's name or ARN, either of which Secrets Manager takes."""
    if not re.fullmatch(r"(arn:[a-z0-9:-]+:secret:)?[A-Za-z0-9/_+=.@-]{1,512}", secret.name):
        hint = "use letters, digits and /_+=.@-, or the secret's ARN"
        raise BadValue(f"{shown(secret.name)} cannot be a name in Secrets Manager", hint)
    return secret.name

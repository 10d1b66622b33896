"""Secrets in Key Vault."""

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
    if secret.name.startswith("https://"):
        return secret.name
    if not re.fullmatch(r"[A-Za-z0-9-]{1,127}", secret.name):
        raise BadValue(
            f"{shown(secret.name)} cannot be a name in Key Vault", "use letters, digits and -"
        )
    vault = job.section("azureml").get("key_vault")
    if not vault:
        raise BadValue("the secret's URL needs a vault", "set azureml.key_vault")
    url = vault.rstrip("/") if "://" in vault else f"https://{vault}.vault.azure.net"
    return f"{url}/secrets/{secret.name}"

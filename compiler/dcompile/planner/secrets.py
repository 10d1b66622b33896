"""Ask the target how each secret is fetched, and report those that it cannot give."""

from __future__ import annotations

from dcompile.diagnostics.problems import BadValue, Problem
from dcompile.job import Job
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.secrets import Fetching


def plan_secrets(job: Job, capabilities: Capabilities, problems: list[Problem]) -> Fetching:
    """Return the variables that tell a program where to fetch the secrets that it is not given."""
    addresses, store = {}, capabilities.features.secret_store
    for secret in () if capabilities.features.delivers_secrets else job.secrets:
        key, name = ("secrets", secret.variable), secret.variable
        if not (secret.fetch and store):
            message = f"{capabilities.title} has no field for secrets, so {name} would be missing"
            hint = f"add `fetch: self`, and have the program fetch ${name}_SECRET"
            problems.append(Problem("secret", key, message, hint if store else None, at_key=True))
            continue
        try:
            addresses[f"{name}_SECRET"] = store.address(secret)
        except BadValue as error:
            section = ((capabilities.name,),)
            problems.append(Problem("secret", key, error.message, error.hint, section))
    return Fetching(addresses)

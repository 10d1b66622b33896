"""Ask the target how each secret is fetched, and report those that it cannot give."""

from __future__ import annotations

from dcompile.diagnostics.problems import BadValue, Problem
from dcompile.job import Job
from dcompile.plan.capabilities import Capabilities
from dcompile.plan.secrets import Fetching


def plan_secrets(job: Job, capabilities: Capabilities, problems: list[Problem]) -> Fetching:
    """Return the steps that fetch secrets, and the addresses of those that the program fetches."""
    by_program: dict[str, str] = {}
    by_node: dict[str, str] = {}
    store = capabilities.features.secret_store
    for secret in () if capabilities.features.delivers_secrets else job.secrets:
        key, name = ("secrets", secret.variable), secret.variable
        if not store:
            message = f"{capabilities.title} has no place for secrets, so {name} would be missing"
            problems.append(Problem("secret", key, message, at_key=True))
            continue
        try:
            address = store.address(secret)
        except BadValue as error:
            section = ((capabilities.name,),)
            problems.append(Problem("secret", key, error.message, error.hint, section))
            continue
        if secret.fetch:
            by_program[f"{name}_SECRET"] = address
        else:
            by_node[name] = address
    return Fetching(by_program, store.fetch(by_node) if store and by_node else (), tuple(by_node))

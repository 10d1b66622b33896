"""Variables that must not be set, should not be written down, or will not expand."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile import frameworks
from dcompile.config.schema import job_schema
from dcompile.credentials import is_credential
from dcompile.job import Arg, Job
from dcompile.launchers import shell_script_in
from dcompile.problems import Key, Problem, dotted
from dcompile.words import RESERVED, references

_SET_BY = {
    "NNODES": "nodes",
    "WORLD_SIZE": "nodes and nproc_per_node",
    "NPROC_PER_NODE": "nproc_per_node",
    "LOCAL_WORLD_SIZE": "nproc_per_node",
    "DEEPSPEED_CONFIG": "deepspeed.config",
}


def check(job: Job) -> Iterator[Problem]:
    expanded = frameworks.variables(job)
    secrets = {secret.variable for secret in job.secrets}
    for name, value in job.env.items():
        yield from _variable(name, value)
        yield from _unexpanded_in_env(job, name, value, expanded)
    for word in (
        *job.args,
        *job.setup,
        *([Arg(job.command, ("command",))] if isinstance(job.command, str) else ()),
    ):
        if is_credential("", word.text):
            yield _credential(word.key)
    # A list command may hand a script to a shell, which does expand them.
    listed = () if isinstance(job.command, str) or shell_script_in(job.command) else job.command
    for word in (*(Arg(text, ("command", index)) for index, text in enumerate(listed)), *job.args):
        for name in dict.fromkeys(references(word.text)) if "$" in word.text else ():
            if name not in expanded and (name in job.env or name in RESERVED or name in secrets):
                yield _unexpanded(job, name, word)


def _variable(name: str, value: str) -> Iterator[Problem]:
    key = ("env", name)
    if name in RESERVED:
        hint = f"remove it, and set {_SET_BY[name]}" if name in _SET_BY else "remove it"
        yield Problem(
            "reserved-variable",
            key,
            f"{name} is set by dcompile or the launcher",
            hint,
            at_key=True,
        )
    elif name in job_schema()["properties"]:
        message = f"{name} is a key of the job, but here it is an environment variable"
        hint = "unindent it; or, in a group named env, start the file with `# @package _global_`"
        yield Problem("job-key-in-env", key, message, hint, at_key=True)
    elif is_credential(name, value):
        yield _credential(key)


def _credential(key: Key) -> Problem:
    message = f"{dotted(key)} looks like it holds a credential, which would be written out"
    return Problem(
        "credential-in-env", key, message, "store it on the platform, and name it under secrets"
    )


def _unexpanded(job: Job, name: str, word: Arg) -> Problem:
    if name in job.env:
        message = f"${name} is not expanded here: the program gets the text ${name}"
        hint = f"write ${{env.{name}}} for its value"
    elif name not in RESERVED:
        message = f"${name} is not expanded here: the program gets the text ${name}"
        hint = "have the program read the secret from its environment"
    else:
        message = f"this {job.framework} job has no {name}, so the program gets the text ${name}"
        hint = f"write $${name} if that is meant"
    related = (("env", name), ("framework",))
    return Problem("unexpanded-variable", word.key, message, hint, related, near=f"${name}")


def _unexpanded_in_env(
    job: Job, name: str, value: str, expanded: frozenset[str]
) -> Iterator[Problem]:
    for other in dict.fromkeys(references(value)):
        if other == name:
            message = f"${name} is not expanded here, so this replaces {name} with that text"
            hint = f"to add to it, export {name} in setup"
            yield Problem("unexpanded-variable", ("env", name), message, hint, near=f"${name}")
        elif other not in expanded and (other in job.env or other in RESERVED):
            yield _unexpanded(job, other, Arg(value, ("env", name)))

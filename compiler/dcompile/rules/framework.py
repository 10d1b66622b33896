"""Rules for roles and settings that belong to another framework than the job's."""

from __future__ import annotations

from collections.abc import Iterator

from dcompile.config.schema import schemas
from dcompile.diagnostics import limits
from dcompile.diagnostics.problems import Problem
from dcompile.diagnostics.wording import listing
from dcompile.frameworks import FRAMEWORKS, framework, needs_of
from dcompile.job import Job

_FRAMEWORK = (("framework",),)


def check(job: Job) -> Iterator[Problem]:
    needs = needs_of(job)
    for role in job.member_roles if not job.resources.tpu else ():
        if role not in needs.roles:
            owners = listing(name for name in FRAMEWORKS if role in framework(name).NEEDS.roles)
            message, hint = f"{job.framework} jobs have no {role}", f"it is a role of {owners}"
            yield Problem("role", ("roles", role), message, hint, _FRAMEWORK, at_key=True)
    if job.total_nodes > limits.NODES:
        yield Problem(
            "limit",
            ("roles",),
            f"with its roles, the job passes the limit of {limits.NODES:,} nodes",
        )
    stated = {name: job.section(name) for name in schemas.sections("frameworks/")}
    for key, value in {
        **stated,
        "launcher_args": job.launcher_args,
        "nproc_per_node": job.nproc_per_node,
    }.items():
        if value and key not in needs.reads and not job.resources.tpu:
            owners = listing(name for name in FRAMEWORKS if key in framework(name).NEEDS.reads)
            message, hint = f"{job.framework} jobs do not use {key}", f"it is for {owners}"
            yield Problem("setting-ignored", (key,), message, hint, _FRAMEWORK, at_key=True)
    is_local = "on_oom" in job.section("local")
    if (is_local or job.grows_on_oom) and not any(m.job.resources.memory for m in job.groups()):
        message, hint = "on_oom has no limit to raise", "set resources.memory"
        yield Problem(
            "setting-ignored",
            ("local", "on_oom") if is_local else ("on_oom",),
            message,
            hint,
            (("resources", "memory"),),
            at_key=True,
        )
    if "model_parallel" in stated["deepspeed"] and "config" not in stated["deepspeed"]:
        message = "model_parallel serves only to check deepspeed.config, which is not set"
        yield Problem(
            "setting-ignored",
            ("deepspeed", "model_parallel"),
            message,
            related=(("deepspeed", "config"),),
        )

"""Sort a pool's variables: the user's, dcompile's own, mounts, secrets and credentials."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dcompile import frameworks
from dcompile.config.yaml.nodes import MISSING
from dcompile.diagnostics.credentials import is_credential
from dcompile.importers import generated
from dcompile.importers.arguments import job_text
from dcompile.importers.groups import GroupDraft, is_generated
from dcompile.job import Job
from dcompile.manifest.draft import COMPLETION_INDEX, Data, JobDraft
from dcompile.planner.defaults import SHUTDOWN_TIMEOUT
from dcompile.shell.analysis.launcher_line import TORCHRUN_VARIABLES
from dcompile.shell.script import export
from dcompile.shell.words import RESERVED, Var, Word, text_in
from dcompile.values.units import duration_text

# Under `custom`, dcompile sets these to what they meant in the manifest.
_NODE_VARIABLES = ("NNODES", "NPROC_PER_NODE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
_ADDRESS = re.compile(r"projects/[^/]+/secrets/.+/versions/.+|https://.+/secrets/.+")


def sort_variables(draft: JobDraft, group: GroupDraft, known: Collection[str]) -> Data:
    """Return the group's `env`, its `secrets`, and `setup` lines for what only a shell can set."""
    found: Data = {"env": {}, "secrets": {}, "setup": []}
    is_ours, past_users, mounted = is_generated(draft), False, draft.mounted()
    for name, word in (group.env if is_ours else _portable(group, known)).items():
        field = group.pool.env_fields.get(name, group.pool.command_field)
        past_users |= is_ours and name in RESERVED
        text, value = text_in(word) or "", job_text(word, known, mounted)
        is_added = past_users and generated.is_added(name, word, bool(group.gpus))
        is_added |= past_users and "interconnect" in draft.job and generated.is_wiring(name)
        if is_added or name in draft.job.get("mounts", {}):
            continue
        if past_users and name == SHUTDOWN_TIMEOUT and re.fullmatch("[1-9][0-9]{0,6}", text):
            draft.job["grace"] = duration_text(int(text))
        elif past_users and name.endswith("_SECRET") and _ADDRESS.fullmatch(text):
            found["secrets"][name.removesuffix("_SECRET")] = {"name": text, "fetch": "self"}
        elif is_credential(name, text):
            found["secrets"][name] = _unnamed_secret(draft)
            message = f"{name} looks like a credential, so its value is not copied"
            field.warn(message, f"store it as a secret, and name that in secrets.{name}")
        elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            field.warn("this variable is left out: a shell cannot pass its name on")
        elif name in RESERVED:
            if is_exported(name, draft.job, known):
                found["setup"].append(export(name, word))
        elif value is None:
            found["setup"].append(export(name, word))
        else:
            found["env"][name] = value
    # The manifest lists some variables and exports others. mpirun's -x shows their order.
    order = group.run.launched.forwarded if group.run.launched and group.run.env else []
    found["env"] = {n: found["env"][n] for n in (*order, *found["env"]) if n in found["env"]}
    return found


def framework_variables(job: Data) -> frozenset[str]:
    """Return the variables that dcompile sets for the job's framework."""
    elastic = 1 if isinstance(job["nodes"], str) else None
    sections = {"deepspeed": job.get("deepspeed", {})}
    probe = Job("", "", Path(), "", framework=job["framework"], min_nodes=elastic)
    return frozenset(frameworks.variables(replace(probe, sections=sections)))


def is_exported(name: str, job: Data, known: Collection[str]) -> bool:
    """Return whether `setup` keeps the manifest's value of a variable that dcompile reserves."""
    if job["framework"] == "custom":
        return name not in _NODE_VARIABLES
    return name == "DEEPSPEED_CONFIG" and name not in known


def _portable(group: GroupDraft, known: Collection[str]) -> dict[str, Word]:
    """Return the variables without torchrun's own, and with NODE_RANK for a Job's index."""
    dropped = TORCHRUN_VARIABLES if group.run.launched else {}
    env = {name: word for name, word in group.env.items() if name not in dropped}
    if "NODE_RANK" not in known:
        return env
    env |= {COMPLETION_INDEX: (Var(COMPLETION_INDEX),)} if group.mentions(COMPLETION_INDEX) else {}
    return {
        name: tuple(Var("NODE_RANK") if part == Var(COMPLETION_INDEX) else part for part in word)
        for name, word in env.items()
    }


def _unnamed_secret(draft: JobDraft) -> str:
    """Return a secret for the user to name, and ask for its store if the target needs one."""
    if draft.secret_store:
        draft.job.setdefault(draft.target, {}).setdefault(draft.secret_store, MISSING)
    return MISSING

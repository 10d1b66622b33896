"""Check a command against the table of well-known stacks."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dcompile.diagnostics.problems import Key, Problem
from dcompile.diagnostics.wording import counted, listing
from dcompile.frameworks import processes_per_node
from dcompile.job import GPU, Job
from dcompile.manifest.patch import dict_at
from dcompile.plan import Plan
from dcompile.program.calls import Call, Setting, settings
from dcompile.program.known_stacks import OWN_LAUNCHERS, SIZES, TRAINER_AND_DEEPSPEED, Size
from dcompile.shell.launchers import runs_a_program

SHAPE: tuple[Key, ...] = (("nodes",), ("nproc_per_node",), GPU)
_CONFIG: Key = ("deepspeed", "config")
_LAUNCHED = ("pytorch", "deepspeed", "mpi")
_VARIABLES = {"nodes": "$NNODES", "processes": "$NPROC_PER_NODE", "gpus": "$NPROC_PER_NODE"}
_NOUNS = {"nodes": "node", "processes": "process", "gpus": "GPU"}
_SWITCH = {"true": 1.0, "false": 0.0}


class Shape(NamedTuple):
    """The job's sizes, each of which is None where it is not certain."""

    nodes: int | None
    processes: int | None
    gpus: int | None
    world: int | None


def shape_of(job: Job, plan: Plan | None) -> Shape:
    # A target's pinned machine or list of hosts may decide the sizes that the job leaves out.
    is_stated = bool(job.resources.gpus or job.nproc_per_node)
    is_alike = not job.hosts and not any("resources" in role.stated for role in job.roles.values())
    is_known = is_alike and (is_stated or bool(plan and job.framework in _LAUNCHED))
    processes = processes_per_node(job) if is_known and job.framework != "ray" else None
    nodes = None if job.min_nodes else job.nodes
    world = nodes * processes if nodes and processes else None
    return Shape(nodes, processes, job.resources.gpus or None if is_alike else None, world)


def check(job: Job, call: Call, shape: Shape) -> Iterator[Problem]:
    if job.framework in _LAUNCHED and not call.at:
        yield from _own_launcher(job, call, shape)
    given = settings(call.arguments)
    for size in SIZES:
        if not given.keys().isdisjoint(size.names):
            yield from _size(job, size, given, shape)
    if "deepspeed" in given and re.fullmatch(r"\$\{?DEEPSPEED_CONFIG\}?", given["deepspeed"].value):
        yield from _trainer(job.section("deepspeed").get("config"), given, shape)


def _own_launcher(job: Job, call: Call, shape: Shape) -> Iterator[Problem]:
    texts = [word.text for word in call.words]
    if job.nodes * (shape.processes or 1) == 1:
        return
    for start in range(min(len(texts), 12) if runs_a_program(texts) else 1):
        line = " ".join([texts[start].rpartition("/")[2], *texts[start + 1 :]])
        for row in (row for row in OWN_LAUNCHERS if re.match(row.command, line)):
            is_forced = job.env.get(row.forced_by or "", "0").lower() in ("1", "true", "y")
            if is_forced or not row.needs_gpus or (shape.gpus or 0) > 1:
                name = " ".join(line.split()[:2])
                message = f"`{name}` starts its own launcher, so each process would launch again"
                hint = "set `framework: custom`, which runs it once on each node"
                hint += f"; or run `{row.instead}`" if row.instead else ""
                yield call.words[start].problem(
                    "launcher-in-command", message, hint, ("framework",)
                )


def _size(job: Job, size: Size, given: Mapping[str, Setting], shape: Shape) -> Iterator[Problem]:
    stated = {name: given[name] for name in size.names if name in given and given[name].number}
    product, actual = math.prod(s.number or 1 for s in stated.values()), getattr(shape, size.of)
    if not (stated and actual):
        return
    *others, last = (each.word for each in stated.values())
    related = (*(word.key for word in others), *SHAPE)
    if size.of != "world":
        # Where the program starts its own processes, it may choose to use fewer GPUs.
        is_free = size.of != "nodes" and job.framework not in _LAUNCHED and product < actual
        if product != actual and not is_free:
            has = counted(actual, _NOUNS[size.of]) + " on each node" * (size.of != "nodes")
            message = f"{size.stack} is told {size.names[0]}={product}, and the job has {has}"
            yield last.problem("size-mismatch", message, f"write {_VARIABLES[size.of]}", *related)
    elif actual % product:
        sizes = " x ".join(each.value for each in stated.values())
        message = (
            f"{size.stack}'s parallel sizes, {sizes}, do not divide {counted(actual, 'process')}"
        )
        hint = f"give the job a multiple of {product} GPUs, or lower {listing(stated)}"
        yield last.problem("size-mismatch", message, hint, *related)


def _number(value: Any) -> float | None:
    try:
        return _SWITCH.get(str(value).lower()) or float(str(value).lower().replace("false", "0"))
    except ValueError:
        return None


def _trainer(config: Any, given: Mapping[str, Setting], shape: Shape) -> Iterator[Problem]:
    """Report what the Hugging Face Trainer refuses, once the job has waited for its GPUs."""
    told = {name: _number(given[name].value) for name in TRAINER_AND_DEEPSPEED if name in given}
    wanted = [(name, TRAINER_AND_DEEPSPEED[name], value) for name, value in told.items()]
    for name, other in (("bf16", "fp16"), ("fp16", "bf16")):
        wanted += [(name, f"{other}.enabled", 0.0)] if told.get(name) and other not in told else []
    micro, steps = told.get("per_device_train_batch_size"), told.get("gradient_accumulation_steps")
    if micro and steps and shape.world:
        wanted.append(
            ("per_device_train_batch_size", "train_batch_size", micro * steps * shape.world)
        )
    for name, key, value in wanted:
        *path, leaf = key.split(".")
        stated = dict_at(config, *path).get(leaf)
        if value is not None and _number(stated) not in (None, value):
            message = f"the Trainer's {name} does not agree with DeepSpeed's {key}, which is "
            hint = f'set {key} to "auto", and the Trainer fills it in'
            where = (*_CONFIG, *path, leaf)
            yield given[name].word.problem(
                "stack-setting", message + str(stated).lower(), hint, where
            )

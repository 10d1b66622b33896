"""Under `framework: custom`, check the options of the job's own launcher against the job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dcompile.diagnostics.problems import Problem
from dcompile.diagnostics.wording import counted
from dcompile.job import Job
from dcompile.program.calls import Call, Known, Setting, settings
from dcompile.program.stacks import SHAPE, Shape
from dcompile.shell.launchers import launcher_in, starts_launcher

_RULE = "launcher-options"
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1)(:.*)?")


class _Names(NamedTuple):
    """What one launcher calls its options."""

    nodes: str
    rank: str
    addresses: tuple[str, ...]
    per_node: str | None = None
    world: str | None = None


_TORCHRUN = _Names("nnodes", "node_rank", ("master_addr", "rdzv_endpoint"), "nproc_per_node")
_ACCELERATE = _Names("num_machines", "machine_rank", ("main_process_ip",), world="num_processes")
_DEEPSPEED = _Names("num_nodes", "node_rank", ("master_addr",), "num_gpus")
_LAUNCHERS = {
    **dict.fromkeys(("torchrun", "torch.distributed.run", "torch.distributed.launch"), _TORCHRUN),
    **dict.fromkeys(("accelerate", "accelerate-launch", "accelerate.commands.launch"), _ACCELERATE),
    **dict.fromkeys(("deepspeed", "ds"), _DEEPSPEED),
}


def check(job: Job, call: Call, shape: Shape) -> Iterator[Problem]:
    # Under a condition, or beside a role's command, a launcher may be for some nodes only.
    if job.framework != "custom" or job.roles or not (call.always and call.at and shape.nodes):
        return
    own = call.words[: call.at]
    texts = [word.text for word in call.words]
    names = _LAUNCHERS.get(launcher_in(texts) or "")
    if not names or not starts_launcher(texts):
        return
    given = settings(own)
    yield from _counts(names, given, shape)
    if shape.nodes == 1:
        return
    nodes = counted(shape.nodes, "node")
    if "standalone" in given:
        message = f"--standalone makes each of the {nodes} train alone"
        hint = "use --nnodes=$NNODES --node_rank=$NODE_RANK --master_addr=$MASTER_ADDR"
        yield given["standalone"].word.problem(_RULE, message, hint, ("nodes",))
        return
    is_static = given.get("rdzv_backend", Setting("static", own[0])).value == "static"
    if is_static and (rank := given.get(names.rank)) and rank.number is not None:
        message = f"each of the {nodes} would be rank {rank.number}"
        yield rank.word.problem(_RULE, message, "write $NODE_RANK", ("nodes",))
    # torchrun goes by its endpoint if it has one.
    for address in [given[name] for name in names.addresses if name in given][-1:]:
        if _LOOPBACK.fullmatch(address.value):
            message = f"each of the {nodes} would look for the others on itself"
            yield address.word.problem(_RULE, message, "write $MASTER_ADDR", ("nodes",))
    # Kubeflow's operators give torchrun its options as PET_ variables, and so may the job.
    elsewhere = str((job.command, job.setup, job.env, job.section("k8s")))
    is_whole = all(word.known is not Known.NOTHING for word in own)
    if names is _TORCHRUN and is_whole and not re.search("PET_|torchjob|trainjob", elsewhere):
        lacking = {"nnodes": "$NNODES", **({"node_rank": "$NODE_RANK"} if is_static else {})}
        options = [f"--{n}={value}" for n, value in lacking.items() if not _has(given, n)]
        if options:
            message = f"the launcher is not told its place among the {nodes}"
            yield own[0].problem(_RULE, message, f"add {' '.join(options)}", ("nodes",))


def _has(given: Mapping[str, Setting], name: str) -> bool:
    """Return whether the option is given, in full or abbreviated."""
    return any(map(name.startswith, given))


def _counts(names: _Names, given: Mapping[str, Setting], shape: Shape) -> Iterator[Problem]:
    if (nodes := given.get(names.nodes)) and nodes.number not in (None, shape.nodes):
        message = f"the launcher is told {names.nodes}={nodes.number}, and nodes is {shape.nodes}"
        yield nodes.word.problem(_RULE, message, "write $NNODES", ("nodes",))
    each = given.get(names.per_node or "")
    if each and shape.gpus and (each.number or 0) > shape.gpus:
        message = f"the launcher starts {each.number} processes on {counted(shape.gpus, 'GPU')}"
        yield each.word.problem(_RULE, message, "write $NPROC_PER_NODE", *SHAPE)
    world = given.get(names.world or "")
    if world and world.number and shape.gpus and shape.nodes:
        total = shape.gpus * shape.nodes
        is_per_node = shape.nodes > 1 and world.number == shape.gpus
        if world.number > total or is_per_node:
            message = f"--{names.world} counts over all nodes, which have {counted(total, 'GPU')}"
            yield world.word.problem(_RULE, message, f"write {total}", *SHAPE)

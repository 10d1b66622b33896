"""The #SBATCH lines: those that follow from the job, and the user's own."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from dcompile.job import GPU, Job
from dcompile.patterns import lazy
from dcompile.plan import Plan, Start
from dcompile.problems import Key, Problem, closest, counted, dotted, shown
from dcompile.render import Ready
from dcompile.units import GIB, MIB

_OPTIONS: Key = ("slurm", "options")
_SHAPE = "nodes ntasks ntasks-per-node ntasks-per-gpu tasks-per-node".split()
_FOR_GPUS = "gres gpus gpus-per-node gpus-per-task gpus-per-socket".split()
# Each of the job's keys, and the options that would contradict it once it is set.
_DECIDED_BY: dict[Key, list[str]] = {
    ("name",): ["job-name"],
    ("command",): ["wrap"],
    ("nodes",): _SHAPE,
    ("timeout",): ["time"],
    ("resources", "cpu"): ["cpus-per-task", "cpus-per-gpu"],
    ("resources", "memory"): ["mem", "mem-per-cpu", "mem-per-gpu"],
    **{("slurm", name): [name] for name in ("partition", "account", "qos")},
}
# The rest of sbatch's, to tell a typo by. Plug-ins add more, so an unknown one is no error.
_OTHERS = """array bb bbf begin chdir clusters comment constraint container core-spec
cores-per-socket cpu-freq deadline delay-boot dependency distribution error exclude export
export-file gpu-bind gpu-freq gres-flags hint input kill-on-invalid-dep licenses mail-type mail-user
mcs-label mem-bind mincpus network nodefile nodelist ntasks-per-core ntasks-per-socket open-mode
output prefer priority profile reservation segment signal sockets-per-node switches thread-spec
threads-per-core time-min tmp tres-per-task wait-all-nodes wckey""".split()
_SWITCHES = """contiguous exclusive hold nice no-kill no-requeue overcommit oversubscribe propagate
reboot requeue spread-job use-min-nodes wait""".split()
_KNOWN = (
    *_OTHERS,
    *_SWITCHES,
    *_FOR_GPUS,
    *(name for names in _DECIDED_BY.values() for name in names),
)

_BARE = lazy(r"[^\s\"'\\#]+")
_GPU_COUNT = lazy(r"(?:[^:,]+:)?([0-9]{1,9})")
_GPU_GRES = lazy(r"(?:\A|,)gpu:([^,]+)")


class _Option(NamedTuple):
    value: str | None  # None for a bare flag
    key: Key


def _stated(job: Job) -> dict[str, _Option]:
    """By their names without dashes. A switch that is off is left out."""
    found = {}
    for written, value in job.section("slurm").get("options", {}).items():
        name = written.lstrip("-").replace("_", "-")
        word = str(value).lower() if name in _SWITCHES or name not in _KNOWN else ""
        if value is not None and word not in ("false", "no", "off"):
            text = None if word in ("true", "yes", "on") else value
            found[name] = _Option(text, (*_OPTIONS, written))
    return found


def is_placed(job: Job) -> bool:
    """Whether the user chooses among the nodes. GPU models and pre-emption have no other names."""
    named = {*job.section("slurm"), *_stated(job)}
    return bool(named & {"partition", "qos", "constraint", "nodelist", "reservation"})


def directives(plan: Plan) -> list[Ready]:
    theirs = {name: option.value for name, option in _stated(plan.job).items()}
    ours = _ours(plan)
    if _gpu_request(plan.job):
        ours.pop("gres", None)
    elif "gres" in ours and theirs.get("gres"):
        theirs["gres"] = f"{ours['gres']},{theirs['gres']}"
    if "no-requeue" in theirs:
        ours.pop("requeue", None)
    if theirs.keys() & {"cpus-per-task", "cpus-per-gpu"}:
        ours.pop("mincpus", None)
    return [
        Ready(f"--{name}" if value is None else f"--{name}={_quoted(value)}")
        for name, value in (ours | theirs).items()
    ]


def _ours(plan: Plan) -> dict[str, str | None]:
    job, needs = plan.job, plan.job.resources
    by_process = plan.start is Start.PROCESS
    values = {
        "job-name": job.name,
        **{name: job.section("slurm").get(name) for name in ("partition", "account", "qos")},
        "nodes": plan.machines,
        "ntasks-per-node": job.processes if by_process else 1,
        "cpus-per-task": _cpus_per_task(plan),
        # Or all of a launcher's processes would share one CPU. A site may still give more.
        "mincpus": not needs.cpu and not by_process and job.processes > 1 and job.processes,
        "gres": needs.gpus and f"gpu:{needs.gpus}",
        "mem": needs.memory and _size(needs.memory),
        "time": job.timeout and _clock(job.timeout),
    }
    ours: dict[str, str | None] = {name: str(value) for name, value in values.items() if value}
    if job.max_restarts or (job.spot and is_placed(job)):
        ours |= {"requeue": None, "open-mode": "append"}
    return ours


def _cpus_per_task(plan: Plan) -> int:
    tasks = plan.job.processes if plan.start is Start.PROCESS else 1
    return math.ceil((plan.job.resources.cpu or 0) / tasks)


def cpus_for_srun(plan: Plan) -> list[str]:
    own = _stated(plan.job).get("cpus-per-task")
    count = own.value if own else _cpus_per_task(plan)
    return [f"--cpus-per-task={count}"] if count else []


def _size(size: int) -> str:
    return f"{size // GIB}G" if size % GIB == 0 else f"{math.ceil(size / MIB)}M"


def _clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _quoted(value: str) -> str:
    """For sbatch's own reader, which is not a shell."""
    return value if _BARE.fullmatch(value) else '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _gpu_request(job: Job) -> _Option | None:
    """The user's own request for GPUs. Its value is `[TYPE:]COUNT` if that counts one node's."""
    stated = _stated(job)
    gres = stated.get("gres")
    if gres and (found := _GPU_GRES.search(gres.value or "")):
        return gres._replace(value=found[1])
    if "gpus-per-node" in stated:
        return stated["gpus-per-node"]
    return next(
        (stated[name]._replace(value=None) for name in _FOR_GPUS[1:] if name in stated), None
    )


def check(plan: Plan) -> Iterator[Problem]:
    job, ours = plan.job, _ours(plan)
    for name, option in _stated(job).items():
        yield from _contradictions(name, option.key, {*ours, "wrap"})
        if name not in _KNOWN and (guess := closest(name, _KNOWN, cutoff=0.85)):
            message = f"sbatch itself has no option --{name}"
            yield Problem(
                "unknown-option", option.key, message, f"did you mean {guess}?", at_key=True
            )
    yield from _check_gpus(job)
    yield from _check_srun_args(job)


def _contradictions(name: str, key: Key, ours: set[str]) -> Iterator[Problem]:
    for decider, names in _DECIDED_BY.items():
        if name in names and ours.intersection(names):
            keys = (
                "nodes and nproc_per_node decide"
                if names is _SHAPE
                else f"{dotted(decider)} decides"
            )
            message = f"{keys} sbatch's --{name} already"
            yield Problem("slurm-option", key, message, "remove it", (decider,), at_key=True)


def _check_gpus(job: Job) -> Iterator[Problem]:
    request, gpus = _gpu_request(job), job.resources.gpus
    count = request and _GPU_COUNT.fullmatch(request.value or "")
    if request and count and int(count[1]) != gpus:
        message = f"this asks for {counted(int(count[1]), 'GPU')}, but resources.gpu for {gpus}"
        hint = "give both the same count; resources.gpu decides how many processes start"
        yield Problem("slurm-option", request.key, message, hint, (GPU,))
    model = job.resources.gpu and job.resources.gpu.model
    if model and not request and not is_placed(job):
        message = f"each cluster has its own name for {model} GPUs, so any model may be given"
        hint = f"set slurm.partition, or in slurm.options a constraint or `gres: gpu:TYPE:{gpus}`"
        yield Problem("gpu-model-ignored", GPU, message, hint)


def _check_srun_args(job: Job) -> Iterator[Problem]:
    for index, word in enumerate(job.section("slurm").get("srun_args", ())):
        key, flag = ("slurm", "srun_args", index), word.partition("=")[0]
        if flag.removeprefix("--") in _SHAPE or re.fullmatch("-[nN][0-9]*", flag):
            message = f"nodes and nproc_per_node decide srun's {flag} already"
            yield Problem("slurm-option", key, message, "remove it", (("nodes",),))
        elif (index == 0 and not word.startswith("-")) or re.match(r"-\S*\s", flag):
            message = f"{shown(word)} is not one option of srun"
            yield Problem("slurm-option", key, message, "give each word its own item")

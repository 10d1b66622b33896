"""The user's own options, where they contradict the job or would stop it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dcompile.job import GPU, Job
from dcompile.launchers import is_not_one_option
from dcompile.problems import Key, Problem, closest, counted, dotted, shown
from dcompile.targets.slurm import options


def check(job: Job) -> Iterator[Problem]:
    for name, option in options.stated(job).items():
        yield from _contradictions(job, name, option.key)
        yield from _traps(job, name, option)
        if name not in options.KNOWN and (guess := closest(name, options.KNOWN, cutoff=0.85)):
            message, hint = f"sbatch itself has no option --{name}", f"did you mean {guess}?"
            yield Problem("unknown-option", option.key, message, hint, at_key=True)
    yield from _gpus(job)
    yield from _srun_args(job)


def _is_set(job: Job, key: Key) -> bool:
    needs = job.resources
    amounts = {"timeout": job.timeout, "cpu": needs.cpu, "memory": needs.memory, "gpu": needs.gpus}
    return (
        key[-1] in job.section("slurm") if key[0] == "slurm" else bool(amounts.get(str(key[-1]), 1))
    )


def _contradictions(job: Job, name: str, key: Key) -> Iterator[Problem]:
    for decider, names in options.DECIDED_BY.items():
        if name in names and _is_set(job, decider):
            message = f"{dotted(decider)} decides sbatch's --{name} already"
            hint = "remove it" + "; set nodes and nproc_per_node" * (names is options.SHAPE)
            yield Problem("slurm-option", key, message, hint, (decider,), at_key=True)


def _traps(job: Job, name: str, option: options.Option) -> Iterator[Problem]:
    value = option.value or ""
    if name == "signal" and re.match("R?BR?:", value):
        message = "B: signals only the batch script, and that would end the job"
        yield Problem("slurm-option", option.key, message, "leave B: out, to signal the tasks")
    exported = {item.partition("=")[0] for item in value.split(",")}
    if name == "export" and "ALL" not in map(str.upper, exported):
        for secret in (secret for secret in job.secrets if secret.variable not in exported):
            message = f"this would keep the secret {secret.variable} from the job"
            yield Problem(
                "slurm-option", option.key, message, "add it to the list", (("secrets",),)
            )


def _gpus(job: Job) -> Iterator[Problem]:
    request, gpus = options.gpu_request(job), job.resources.gpus
    if request:
        last = (request.value or "").rpartition(":")[2]
        count = int(last) if re.fullmatch("[0-9]{1,9}", last) else 1
        if count != gpus:
            message = f"this asks for {counted(count, 'GPU')}, but resources.gpu for {gpus}"
            hint = "give both the same count; resources.gpu decides how many processes start"
            yield Problem("slurm-option", request.key, message, hint, (GPU,))
    model = job.resources.gpu and job.resources.gpu.model
    chosen = options.names_any(job, "partition", "constraint", "nodelist", "reservation")
    if model and not request and not chosen:
        message = f"each cluster has its own name for {model} GPUs, so any model may be given"
        hint = f"set slurm.partition, or in slurm.options a constraint or `gres: gpu:TYPE:{gpus}`"
        yield Problem("gpu-model-ignored", GPU, message, hint)


def _srun_args(job: Job) -> Iterator[Problem]:
    for index, word in enumerate(job.section("slurm").get("srun_args", ())):
        key, flag = ("slurm", "srun_args", index), word.partition("=")[0]
        if flag.removeprefix("--") in options.SHAPE or re.fullmatch("-[nN][0-9]*", flag):
            message = f"nodes and nproc_per_node decide srun's {flag} already"
            yield Problem("slurm-option", key, message, "remove it", (("nodes",),))
        elif is_not_one_option(index, word):
            message = f"{shown(word)} is not one option of srun"
            yield Problem("slurm-option", key, message, "give each word its own item")

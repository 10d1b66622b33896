"""Find the folders that a job writes to, so that two jobs of a sweep do not share one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dcompile.diagnostics.problems import Key
from dcompile.job import Job
from dcompile.program.calls import Setting, calls_of, settings

_OUTPUT = re.compile(
    r"(.*\.)?((out|output|save)_?(dir|path|folder)|(default_root|default_local|work)_dir"
    r"|dump_folder)|hydra\.run\.dir"
)
# These may also take a format, a policy or a size.
_OUTPUT_IF_PATH = re.compile(r"(.*\.)?(out|output|save)")
# Beside another output, this is where the weights are read from. torchtune's always is.
_OUTPUT_IF_ALONE = re.compile(r"(?!checkpointer\.)(.*\.)?checkpoint_dir")
# A program may make a folder of this name inside its output, unless it names an input.
_NAME = re.compile(
    r"(?!(.*[._])?(model|data|dataset|tokenizer|optim|optimizer|scheduler|config)[._][a-z]+\Z)"
    r"(.*[._])?(name|tag|run_id|version|exp|experiment)"
)
_NO_PATH = ("true", "false", "null", "none", "")
# These belong to one container, or the platform gives each job its own.
_PRIVATE = re.compile(r"/(tmp|dev|opt/ml)(/|\Z)")
_SHARE_A_FILE_SYSTEM = ("slurm", "hostfile")


class Output(NamedTuple):
    """A place that a job writes to. Two jobs collide if theirs are equal."""

    key: Key
    text: str
    # What else may tell two jobs' files apart: their mounts, and their runs' names.
    context: str


def outputs_of(job: Job, targets: Sequence[str]) -> Iterator[Output]:
    for target in targets:
        view = job.for_target(target)
        if folder := view.section(target).get("output_dir"):
            yield Output((target, "output_dir"), folder, "")
        for given in (settings(call.arguments) for call in calls_of(view)):
            names = [each.value for name, each in given.items() if _NAME.fullmatch(name)]
            for each in _outputs(given):
                mounts = [
                    m
                    for m in view.mounts
                    if m.variable in each.value or (m.path and each.value.startswith(m.path))
                ]
                unknown = set(re.findall(r"\$\{?(\w*)", each.value)) - {m.variable for m in mounts}
                is_shared = bool(mounts) or each.value.startswith("/") or "://" in each.value
                is_shared |= target in _SHARE_A_FILE_SYSTEM and each.value.lower() not in _NO_PATH
                if is_shared and not unknown and not _PRIVATE.match(each.value):
                    uris = [uri.text for mount in mounts if (uri := mount.uri_for(target))]
                    yield Output(each.word.key, each.value, str((names, uris)))


def _outputs(given: Mapping[str, Setting]) -> list[Setting]:
    found = [
        each
        for name, each in given.items()
        if _OUTPUT.fullmatch(name)
        or (_OUTPUT_IF_PATH.fullmatch(name) and re.search("[/$]", each.value))
    ]
    return found or [each for name, each in given.items() if _OUTPUT_IF_ALONE.fullmatch(name)]

"""Put templates/k8s/watch.py before a pod's command, so that only a crash counts as a failure.

When one pod of a group ends, the others fail with it, and torchrun exits with 1 for either cause.
The watch gives every pod but the one that crashed a status that Kubernetes ignores.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from dcompile.job import Job
from dcompile.manifest.patch import patches_in
from dcompile.manifest.render import program
from dcompile.plan import NodeSpec, Plan
from dcompile.plan.node_env import PORT
from dcompile.shell.words import join

# The variable with pod 0's host and port.
ADDRESS = "DCOMPILE_WATCH"
# The status with which a pod asks to be replaced.
RESTART = 75
_FILE = "k8s/watch.py"
_DEFAULT_GRACE = 30
_IF_PYTHON = (
    'python3 -I -c "from socket import create_server" 2>/dev/null && exec python3 -I -c "$@"\n'
    'echo "dcompile: with no python3 of 3.8 or later, every failed pod counts" >&2\n'
    'shift 6; exec "$@"\n'
)


def is_patched_out(job: Job) -> bool:
    """Return whether a patch replaces the pods' command, or the rules that count their failures."""
    sections = [each.section("k8s") for each in (job, *(role.job for role in job.roles.values()))]
    return any(
        "command" in section.get("container_patch", {})
        or re.search(r"podFailurePolicy|/containers/0/command", str(patches_in(section)))
        for section in sections
    )


def is_wanted(job: Job) -> bool:
    """Return whether a group of fixed size is watched. All its pods must be able to take part."""
    images = {job.image, *(role.job.image for role in job.roles.values())}
    restarts = job.spot or job.max_restarts
    return bool(restarts and job.total_nodes > 1 and len(images) == 1) and not is_patched_out(job)


def address(first_host: str) -> dict[str, str]:
    return {ADDRESS: f"{first_host}:{PORT - 1}"}


def prefix(plan: Plan, spec: NodeSpec) -> tuple[str, ...]:
    """Return the words before the shell of a pod in a group of fixed size."""
    if plan.job.min_nodes or not is_wanted(plan.job):
        return ()
    mode, pods = "first" if plan.ends_with_first else "all", plan.started_nodes
    numbers = (spec.group.first, pods, pods, plan.job.grace or _DEFAULT_GRACE)
    return spec.script.shell, "-c", _IF_PYTHON, "sh", program(_FILE), mode, *map(str, numbers)


def before_torchrun(job: Job) -> tuple[str, ...]:
    """Return the words before an elastic job's torchrun, which starts anew with each change."""
    numbers = (0, job.min_nodes, job.nodes, job.grace or _DEFAULT_GRACE)
    return "python3", "-I", "-c", program(_FILE), "elastic", *map(str, numbers)


def unwatched(argv: Sequence[str]) -> list[str]:
    """Return a container's argv without the watch, in either of its places."""
    words = list(argv[10:] if list(argv[2:3]) == [_IF_PYTHON] else argv)
    gap = r"(?: |\\\n)+"
    start = gap.join(re.escape(join([word])) for word in ("python3", "-I", "-c", program(_FILE)))
    return [re.sub(rf"{start}{gap}elastic(?:{gap}[0-9]+){{4}}{gap}", "", word) for word in words]

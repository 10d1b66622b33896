"""Run `setup` once for all nodes, and keep what it changed."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dcompile.job import Arg, Job
from dcompile.shell.words import join

_SAVE = "import json, os, sys; json.dump([os.getcwd(), dict(os.environ)], open(sys.argv[1], 'w'))"


@dataclass(frozen=True)
class AfterSetup:
    """The working folder and the variables that `setup` left for the job's command."""

    folder: Path
    exported: Mapping[str, str | None] = field(default_factory=dict)  # None for one that it unset

    def rest_of(self, job: Job) -> Job:
        """Return the job without `setup`, and without the `env` entries that setup changed.

        What setup exports wins over `env`, as it does on a platform.
        """
        return job.everywhere(
            lambda each: replace(
                each, setup=(), env={k: v for k, v in each.env.items() if k not in self.exported}
            )
        )


def setup_job(job: Job, folder: Path) -> Job:
    """Return a job that runs only `setup`, and saves the shell's state before and after it."""

    def save(name: str) -> tuple[str, ...]:
        return (sys.executable, "-I", "-S", "-c", _SAVE, str(folder / name))

    setup = (Arg(join(save("before")), ()), *job.setup)
    return replace(
        job,
        framework="custom",
        setup=setup,
        command=save("after"),
        args=(),
        roles={name: role for name, role in job.roles.items() if not role.is_member},
        # Setup gets their variables, but they start after it.
        services=tuple(service._replace(start_timeout=0) for service in job.services),
        min_nodes=None,
        launcher_args=(),
    )


def read_state(folder: Path) -> AfterSetup | None:
    """Return what setup changed, or None if it exited before its end."""
    if not (folder / "after").exists():
        return None
    (_, before), (cwd, after) = (
        json.loads((folder / name).read_text()) for name in ("before", "after")
    )
    changed = (
        name for name in {*before, *after} - {"SHLVL"} if before.get(name) != after.get(name)
    )
    return AfterSetup(Path(cwd), {name: after.get(name) for name in changed})

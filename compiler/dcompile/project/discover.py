"""Find a project's jobs."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from dcompile.config.files import SUFFIXES
from dcompile.config.project import FILE_NAME, Project
from dcompile.patterns import lazy

_NEVER_JOBS = (FILE_NAME, "kustomization.yaml", "kustomization.yml")
_CHOICE = lazy(r"\{([^{}]*)\}")


def project_jobs(project: Project) -> list[Path]:
    """In the same order on every machine."""
    names = {
        name
        for pattern in project.jobs
        for each in _expanded(pattern)
        for name in glob.glob(each, root_dir=project.root, recursive=True)
    }
    # A config folder is left out, unless a pattern names it: then jobs and groups share it.
    named = [project.root / pattern for pattern in project.jobs]
    others = (
        project.output,
        *(f for f in project.config_dirs if not any(p.is_relative_to(f) for p in named)),
    )
    elsewhere = tuple(f"{folder}{os.sep}" for folder in others)
    paths = {os.path.abspath(f"{project.root}/{name}") for name in names if name.endswith(SUFFIXES)}
    paths -= set(map(str, project.own_files))
    return [
        Path(path)
        for path in sorted(paths)
        if not path.startswith(elsewhere)
        and os.path.basename(path) not in _NEVER_JOBS
        and not os.path.isdir(path)
    ]


def _expanded(pattern: str) -> Iterator[str]:
    """Python's glob lacks `{a,b}`."""
    found = _CHOICE.search(pattern)
    if not found:
        yield pattern
        return
    for choice in found[1].split(","):
        yield from _expanded(pattern[: found.start()] + choice + pattern[found.end() :])

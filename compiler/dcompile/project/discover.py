"""Find a project's jobs."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from dcompile.config.files import SUFFIXES, absolute
from dcompile.config.project import FILE_NAME, Project

_CHOICE = re.compile(r"\{([^{}]*)\}")


def project_jobs(project: Project) -> list[Path]:
    """In the same order on every machine."""
    names = {
        name
        for pattern in project.jobs
        for each in _expanded(pattern)
        for name in glob.glob(each, root_dir=project.root, recursive=True)
    }
    paths = {absolute(project.root / name) for name in names if name.endswith(SUFFIXES)}
    others = (project.output, *(folder for folder in project.config_dirs if folder != project.root))
    return sorted(
        path
        for path in paths
        if path.name != FILE_NAME
        and os.path.isfile(path)
        and not any(map(path.is_relative_to, others))
    )


def _expanded(pattern: str) -> Iterator[str]:
    """Python's glob lacks `{a,b}`."""
    found = _CHOICE.search(pattern)
    if not found:
        yield pattern
        return
    for choice in found[1].split(","):
        yield from _expanded(pattern[: found.start()] + choice + pattern[found.end() :])

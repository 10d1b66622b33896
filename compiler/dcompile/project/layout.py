"""Where a job's files lie in the output folder."""

from __future__ import annotations

import glob
import os
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from dcompile.config.compose.files import absolute
from dcompile.config.discover import patterns
from dcompile.config.project import Project
from dcompile.values.paths import as_text


@lru_cache(maxsize=1024)
def within(project: Project, folder: Path) -> str:
    """Return what stands between the target and the name for this folder's jobs, as in `prod/`."""
    if project.layout == "flat" or not folder.is_relative_to(top := _top(project)):
        return ""
    return "".join(f"{as_text(step)}/" for step in folder.relative_to(top).parts)


def _top(project: Project) -> Path:
    """Return the folder that all patterns start in, or the one named `jobs` above it."""
    fixed = (
        takewhile(lambda step: not glob.has_magic(step), Path(pattern).parent.parts)
        for pattern in patterns(project)
    )
    folders = [absolute(project.root.joinpath(*steps)) for steps in fixed]
    common = Path(os.path.commonpath(folders or [project.root]))
    inside = takewhile(lambda each: project.root in each.parents, (common, *common.parents))
    return next((each for each in inside if each.name == "jobs"), common)

"""Tell a deleted job from one that a mistake hides, before its manifests are removed.

Under a controller that prunes, a removed manifest ends a training.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from dcompile.config.compose.files import absolute
from dcompile.config.discover import closed_folders, patterns, why_closed
from dcompile.config.project import Project
from dcompile.config.workspace import Workspace
from dcompile.diagnostics.display import CompileError, display_path
from dcompile.diagnostics.problems import Problem
from dcompile.project.output import OutputFolder
from dcompile.project.result import Result
from dcompile.project.select import job_keys
from dcompile.project.strays import stray_jobs

_JOBS = ("jobs",)


def unsafe_removals(
    workspace: Workspace,
    project: Project,
    results: Sequence[Result],
    folder: OutputFolder,
    left_over: Sequence[str],
    allow_empty: bool,
    kept: Collection[Path] = (),
) -> Iterator[Problem]:
    """Yield a problem for each mistake that would have files of `left_over` removed.

    `kept` are the files of jobs that are built already, and were not compiled again.
    """
    origins = {name.rpartition("/")[0]: folder.origin(name) for name in left_over}
    paths = {
        name: absolute(project.root / origin) if origin else None
        for name, origin in origins.items()
    }
    built = {*kept, *(result.path for result in results)}
    lost = {name: path for name, path in paths.items() if path not in built}
    is_empty = not (kept or any(result.files for result in results))
    used = {*built, *(path for result in results for path in result.reads)}
    found: dict[str, Problem] = {}
    for reason, hint, name in _mistakes(
        workspace, project, built, used, lost, allow_empty, is_empty
    ):
        message = f"{reason}, so {display_path(folder.path(name))} would be removed"
        found.setdefault(reason, Problem("unsafe-removal", _JOBS, message, hint))
    yield from found.values()
    if is_empty and not (found or allow_empty) and (count := _jobs_in(origins)) > 1:
        message = f"nothing is rendered, so the files of all {count} jobs would be removed"
        yield Problem("unsafe-removal", _JOBS, message, "if that is meant, pass --allow-empty")


def _mistakes(
    workspace: Workspace,
    project: Project,
    built: Collection[Path],
    used: Collection[Path],
    lost: dict[str, Path | None],
    allow_empty: bool,
    is_empty: bool,
) -> Iterator[tuple[str, str, str]]:
    """Yield a reason, a hint and the rendered folder concerned, for each mistake.

    `lost` maps the rendered folders whose job file was not built to that file, if it is known.
    """
    if not lost:
        return
    closed = closed_folders(project)
    hint = "if the job is to go, delete its file or its rendered folders"
    for name, path in lost.items():
        blocked = _closed_above(path, project.root) if path else closed
        for each, why in blocked.items():
            yield f"{display_path(each)} {why}", "repair or remove it", name
        if path and os.path.lexists(path) and not (blocked or (allow_empty and is_empty)):
            yield f"{display_path(path)} is still there, but no longer among the jobs", hint, name
    for stray, name in _still_defined(workspace, project, built, used, lost):
        reason = f"{display_path(stray)} looks like a job, but the `jobs` patterns miss it"
        yield reason, f"rename it or correct `jobs`; {hint}", name
    yield from () if allow_empty else _missing_folders(project, lost)


def _jobs_in(folders: Collection[str]) -> int:
    return len({name.partition("/")[2] for name in folders})


def _closed_above(path: Path, root: Path) -> dict[Path, str]:
    above = takewhile(lambda folder: not root.is_relative_to(folder), path.parents)
    reasons = {
        folder: "is a file, not a folder" if os.path.isfile(folder) else why_closed(folder)
        for folder in above
    }
    return {folder: why for folder, why in reasons.items() if why}


def _still_defined(
    workspace: Workspace,
    project: Project,
    built: Collection[Path],
    used: Collection[Path],
    lost: dict[str, Path | None],
) -> Iterator[tuple[Path, str]]:
    """Yield each unused file that still holds a lost job, with that job's rendered folder."""
    jobs = {*built, *filter(None, lost.values())}
    used = {*jobs, *project.own_files, *used}
    by_name = {name.rpartition("/")[2]: name for name in lost}
    by_stem = {_stem(path.name if path else name): name for name, path in lost.items()}
    for stray in stray_jobs(project, jobs, used):
        if names := job_names(workspace, stray):
            yield from ((stray, by_name[name]) for name in names if name in by_name)
        elif _stem(stray.name) in by_stem:  # it is broken, so only its file name can tell
            yield stray, by_stem[_stem(stray.name)]


def _stem(name: str) -> str:
    return os.path.basename(name).lower().lstrip(".").partition(".")[0]


def job_names(workspace: Workspace, file: Path) -> list[str]:
    """Return the names of the jobs in a file, one for each point of its sweep."""
    with suppress(CompileError):  # from the project file of another project
        variants = workspace.variants(file, (), False)
        names = (variants.compose(point).root.child("name") for point in range(variants.size))
        return [name.value for name in names if name and isinstance(name.value, str)]
    return []


def _missing_folders(
    project: Project, lost: dict[str, Path | None]
) -> Iterator[tuple[str, str, str]]:
    """Report a pattern's folder that is gone, unless git may have removed it with its only job."""
    for pattern in patterns(project):
        fixed = takewhile(lambda part: not glob.has_magic(part), Path(pattern).parent.parts)
        base = absolute(project.root.joinpath(*fixed))
        under = {name: p for name, p in lost.items() if p is None or p.is_relative_to(base)}
        if os.path.isdir(base) or not under:
            continue
        name, path = next(iter(under.items()))
        moved = _moved(project, path.relative_to(base) if path else None)
        if moved or _jobs_in(under) > 1:
            guess = f"it may now be {display_path(moved)}; " if moved else ""
            hint = f"{guess}correct `jobs`, or pass --allow-empty to remove its jobs"
            yield f"there is no folder {display_path(base)}", hint, name


def _moved(project: Project, job: Path | None) -> Path | None:
    """Return a folder of the project that holds a job at this relative path, or at any."""
    wanted = glob.escape(job.as_posix()) if job else "*.y*ml"
    for name in glob.iglob(f"*/**/{wanted}", root_dir=project.root, recursive=True):
        path = project.root / name
        if not any(map(path.is_relative_to, (project.output, *project.config_dirs))) and job_keys(
            path
        ):
            return path.parents[len(job.parts) - 1 if job else 0]
    return None

"""Find the files near a project's jobs that look like jobs, but that its patterns miss."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from dcompile.config.compose.files import absolute
from dcompile.config.discover import patterns
from dcompile.config.project import Project
from dcompile.project.select import job_keys

_RETIRED = "bak|backups?|off|old|orig|disabled|archived?|retired"
# An ending that is given on purpose or to an editor's copy. `.yaml.txt` and `.yaml.yml` are not.
_SKIPPED_FILE = re.compile(
    rf"(?i)(?:\.(?:{_RETIRED}|md)|[~#]|\.(?:ya?ml|json)[._-](?!(?:txt|json|[yaml]+)\Z)[\w-]+)\Z"
)
# Folders for retired jobs, and those in which other programs keep copies of files.
_SKIPPED_FOLDER = re.compile(
    rf"(?i)[._]?(?:{_RETIRED}|venv)|\.(?:git|hg|svn|history|ipynb_checkpoints|snapshots?|trash.*)"
)
_LONGEST_LINK = 255


def stray_jobs(project: Project, jobs: Collection[Path], used: Collection[Path]) -> list[Path]:
    """Return the files under the patterns' folders that seem to be jobs, and are not `used`.

    `jobs` are the files of the present and former jobs, whose folders are never skipped. This reads
    every other file there, so it is too slow for an ordinary build.
    """
    kept = {folder for job in jobs for folder in job.parents}
    skipped = {project.output, *project.config_dirs} - kept
    allowed = [os.path.realpath(folder) for folder in (project.root, *project.config_dirs)]
    pending = [folder for each in patterns(project) for folder in _folders(project, each, jobs)]
    at_root = any(not Path(each).parent.parts for each in patterns(project))
    files = {path for path in _children(project.root) if at_root and os.path.isfile(path)}
    seen: set[Path] = set()
    while pending:
        folder = pending.pop()
        real = Path(os.path.realpath(folder))
        is_skipped = folder in skipped or _SKIPPED_FOLDER.fullmatch(folder.name)
        is_outside = not any(map(real.is_relative_to, allowed))  # a data set, most likely
        if real in seen or ((is_skipped or is_outside) and folder not in kept):
            continue
        seen.add(real)
        for path in _children(folder):
            if os.path.isdir(path):
                pending.append(path)
            elif path not in used and os.path.isfile(path):
                files.add(path)
                pending += _linked_folder(path)
    unused = (path for path in files if path not in used and not _SKIPPED_FILE.search(path.name))
    return sorted(filter(job_keys, unused))


def _folders(project: Project, pattern: str, jobs: Collection[Path]) -> list[Path]:
    """Return the folders to search in full for one pattern."""
    root, parts = project.root, Path(pattern).parent.parts
    if fixed := list(takewhile(lambda part: not glob.has_magic(part), parts)):
        return list(_loose_matches(root, fixed))
    if not parts:
        return []
    # Not the whole project, since a move to another of its folders is a way to retire a job.
    inside = (job.relative_to(root).parts for job in jobs if job.is_relative_to(root))
    tops = sorted({root / steps[0] for steps in inside if len(steps) > 1})
    return [*tops, *_loose_matches(root, list(takewhile("**".__ne__, parts)))]


def _loose_matches(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yield the paths that match these parts of a pattern in any letter case, hidden or not."""
    if not parts:
        yield folder
        return
    wanted = parts[0].lower().lstrip(".")
    found = [p for p in _children(folder) if fnmatchcase(p.name.lower().lstrip("."), wanted)]
    for path in {absolute(folder / parts[0]), *found}:
        yield from _loose_matches(path, parts[1:])


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _linked_folder(file: Path) -> list[Path]:
    """Return the folder that a file names. Git may check a link out as such a file."""
    with suppress(OSError):
        if 0 < file.stat().st_size <= _LONGEST_LINK:
            target = file.parent / os.fsdecode(file.read_bytes())
            return [absolute(target)] if os.path.isdir(target) else []
    return []

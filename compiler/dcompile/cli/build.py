"""Render every job of the project for its targets, into the project's output folder.

If any job is invalid, nothing is written. Unchanged files are not touched, and the files of jobs
that are gone are removed.
"""

from __future__ import annotations

import argparse
import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dcompile.cli import options
from dcompile.cli.output import UsageError, report
from dcompile.config.project import FILE_NAME, Project
from dcompile.diagnostics import Diagnostic, display_path, has_errors, in_order
from dcompile.problems import Problem, counted
from dcompile.project.batch import Batch, Result, rendered_files
from dcompile.project.discover import project_jobs
from dcompile.project.output import INDEX, Drift, OutputFolder, one_build_at_a_time, with_index
from dcompile.project.select import whole_jobs

EXAMPLE = "dcompile build --check"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; show what differs, and exit 1 if anything does",
    )
    options.add_reading_options(parser)


def run(args: argparse.Namespace) -> int:
    compiler = options.compiler_for(args)
    project = compiler.workspace.project(Path.cwd())
    if not project:
        raise UsageError(f"there is no {FILE_NAME} in this folder or above it")
    with _progress() as progress:
        batch = Batch(compiler, output=project.output, progress=progress)
        results = whole_jobs(batch.compile(project_jobs(project)), project)
    diagnostics = in_order(
        [*batch.diagnostics(results), *_without_targets(batch, project, results)]
    )
    if not results and "no-jobs" not in project.ignore:
        problem = Problem(
            "no-jobs", ("jobs",), "the project has no jobs", "check its `jobs` patterns"
        )
        found = project.file.diagnose([problem])
        diagnostics += [replace(each, severity="error") if args.strict else each for each in found]
    report(diagnostics)
    if has_errors(diagnostics):
        return 1
    files = rendered_files(results)
    with one_build_at_a_time(project.root / FILE_NAME):
        folder = OutputFolder(project.output)
        drift = folder.compare(files)
        for name, why in drift.blocked.items():
            print(
                f"{display_path(folder.root / name)}: error: this is in the way, and {why}",
                file=sys.stderr,
            )
        if drift.blocked:
            return 1
        if args.check:
            return _show(folder, with_index(files), drift, len(results))
        folder.apply(files, drift)
    written = len({*drift.missing, *drift.changed} - {INDEX})
    counts = f"{written} written, {len(drift.left_over)} removed, {len(files) - written} unchanged"
    print(
        f"built {counted(len(results), 'job')} into {display_path(folder.root)}: {counts}",
        file=sys.stderr,
    )
    return 0


def _without_targets(batch: Batch, project: Project, results: Sequence[Result]) -> list[Diagnostic]:
    """A job that says `targets: []` is left out on purpose."""
    for result in results:
        if (
            not result.targets
            and not has_errors(result.diagnostics)
            and not batch.composed(result).root.child("targets")
        ):
            message = f"{display_path(result.path)} has no targets, and the project names none"
            return project.file.diagnose(
                [Problem("missing-key", ("targets",), message, "add `targets: [k8s]`")]
            )
    return []


def _show(folder: OutputFolder, files: Mapping[str, str], drift: Drift, jobs: int) -> int:
    kinds = {"changed": drift.changed, "missing": drift.missing, "left over": drift.left_over}
    for kind, names in kinds.items():
        for name in names:
            path = display_path(folder.root / name)
            before = (folder.read(name) or b"").decode(errors="replace")
            print(
                f"{kind}: {path}"
                + (" (it must be executable)" if before == files.get(name) else "")
            )
            lines = difflib.unified_diff(
                _lines(before), _lines(files.get(name, "")), path, path, lineterm=""
            )
            print("".join(line + "\n" for line in lines), end="")
    counts = ", ".join(f"{len(names)} {kind}" for kind, names in kinds.items() if names)
    summary = f"{counts}; run `dcompile build`" if counts else "up to date"
    print(f"{display_path(folder.root)}, from {counted(jobs, 'job')}: {summary}", file=sys.stderr)
    return int(bool(counts))


def _lines(text: str) -> list[str]:
    return text.replace("\r", "^M").removesuffix("\n").split("\n") if text else []


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    # Without a refreshing thread, since the workers are forked.
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("compiling", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)

"""Compile many files and the points of their sweeps, on all cores when there are enough."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dcompile.config.compose.composed import Composed
from dcompile.config.load import Loaded, load_composed
from dcompile.diagnostics.display import Diagnostic, display_path, in_order
from dcompile.diagnostics.problems import Problem
from dcompile.pipeline import Compiler
from dcompile.program.outputs import Output, outputs_of

# Below this, starting more processes costs more than it saves.
_WORTH_FORKING = 1500
_CHUNK = 50
# How many jobs' trees one process holds at a time.
_AT_ONCE = 10


class FileKind(Enum):
    """What a file among the jobs is, since it may be only a part of other jobs."""

    JOB = "it sets a name and a command, or is broken"
    LACKING = "it leaves something open"
    PART = "it is no job by itself"
    MANIFEST = "it is a platform's own file"


class Unit(NamedTuple):
    """A piece of work: some points of one file's sweep."""

    path: Path
    points: range


class Result(NamedTuple):
    """One compiled job, without its trees and plans, since 10,000 of those would fill memory."""

    path: Path
    point: int
    of: int
    name: str | None
    targets: tuple[str, ...]
    diagnostics: list[Diagnostic]
    files: dict[str, dict[str, str]]
    reads: tuple[Path, ...]
    kind: FileKind
    # Where it writes, if it is one of a sweep.
    outputs: tuple[Output, ...] = ()


@dataclass(eq=False, repr=False)
class Batch:
    """Jobs that are compiled together."""

    compiler: Compiler
    overrides: Sequence[str] = ()
    targets: Sequence[str] = ()
    output: Path | None = None
    multirun: bool = False
    keep_files: bool = True
    # Whether a result's `reads` has its scripts too.
    finds_scripts: bool = False
    progress: Callable[[int, int], None] = field(default=lambda done, total: None)

    def compile(self, paths: Sequence[Path]) -> list[Result]:
        """Return the results in file order. Raises CompileError if a project file is invalid."""
        for folder in dict.fromkeys(path.parent for path in paths):
            self.compiler.workspace.project(folder)
        # A sweep's size is known only once it is read, so a large one takes a second round.
        results = self._round([Unit(path, range(_CHUNK)) for path in paths], len(paths), 0)
        large = [result for result in results if result.point == 0 and result.of > _CHUNK]
        rest = [
            Unit(r.path, range(start, start + _CHUNK))
            for r in large
            for start in range(_CHUNK, r.of, _CHUNK)
        ]
        results += self._round(rest, sum(result.of - _CHUNK for result in large), len(results))
        order = {path: index for index, path in enumerate(paths)}
        return sorted(results, key=lambda result: (order[result.path], result.point))

    def _round(self, units: Sequence[Unit], expected: int, done: int) -> list[Result]:
        # The first unit runs here, so that workers inherit its imports, templates and groups.
        results = self.run(units[:1])
        size = max(1, _CHUNK * len(units) // max(1, expected))
        chunks = [units[start : start + size] for start in range(1, len(units), size)]
        for more in (
            _in_parallel(self, chunks) if expected >= _WORTH_FORKING else map(self.run, chunks)
        ):
            results += more
            self.progress(done + len(results), done + max(expected, len(results)))
        return results

    def run(self, units: Sequence[Unit]) -> list[Result]:
        jobs, results = self._composed(units), []
        # One step for several jobs in turn stays in the CPU's caches, and is a tenth faster.
        while some := list(islice(jobs, _AT_ONCE)):
            loaded = [
                load_composed(self.compiler.workspace, path, tree) for path, _, _, tree in some
            ]
            results += [
                self._result(*job[:3], each) for job, each in zip(some, loaded, strict=True)
            ]
        return results

    def _composed(self, units: Sequence[Unit]) -> Iterator[tuple[Path, int, int, Composed]]:
        """Yield each job's file, its point in the sweep, the sweep's size, and its tree."""
        for path, points in units:
            variants = self.compiler.workspace.variants(path, self.overrides, self.multirun)
            for point in points[: max(0, variants.size - points.start)]:
                yield path, point, variants.size, variants.compose(point)

    def _result(self, path: Path, point: int, of: int, loaded: Loaded) -> Result:
        outcome = self.compiler.compile_loaded(loaded, self.targets, self.output)
        composed = loaded.composed
        name = loaded.job.name if loaded.job and ("name",) not in composed.invalid_keys else None
        sources = (*composed.layers, *(p.place.source for p in composed.problems if p.place))
        reads = tuple(source.path for source in sources if source.path and source.path != path)
        if loaded.job and self.finds_scripts:
            reads += tuple(self.compiler.scripts.files_of(loaded.job))
        is_wanted = of > 1 and "shared-output" not in loaded.ignore
        outputs = outputs_of(loaded.job, outcome.targets) if loaded.job and is_wanted else ()
        files = outcome.files if self.keep_files else {}
        return Result(
            path,
            point,
            of,
            name,
            outcome.targets,
            outcome.diagnostics,
            files,
            reads,
            _file_kind(composed),
            tuple(dict.fromkeys(outputs)),
        )

    def diagnostics(self, results: Sequence[Result]) -> list[Diagnostic]:
        """Return all diagnostics in order. A fault in a shared file is listed once."""
        found = [diagnostic for result in results for diagnostic in result.diagnostics]
        return in_order([*found, *self._duplicate_names(results), *self._shared_outputs(results)])

    def composed(self, result: Result) -> Composed:
        variants = self.compiler.workspace.variants(result.path, self.overrides, self.multirun)
        return variants.compose(result.point)

    def _shared_outputs(self, results: Sequence[Result]) -> Iterator[Diagnostic]:
        first: dict[tuple[Path, Output], Result] = {}
        clashes: dict[object, tuple[Result, Result, Output]] = {}
        for result in results:
            for output in result.outputs:
                if (other := first.setdefault((result.path, output), result)) is not result:
                    clashes.setdefault((result.path, output.key), (other, result, output))
        for other, result, output in clashes.values():
            message = f"{other.name} and {result.name} would both write to {output.text}"
            problem = Problem("shared-output", output.key, message, "put ${name} in the path")
            for found in self.composed(result).diagnose([problem]):
                yield replace(found, severity="error") if self.compiler.strict else found

    def _duplicate_names(self, results: Sequence[Result]) -> Iterator[Diagnostic]:
        """Report jobs of one name, which would overwrite each other here and on the platform."""
        first: dict[tuple[str, str], Result] = {}
        clashes = {
            (result.path, other.path): (result, other)
            for result in results
            for target in (result.targets if result.name else ())
            if (other := first.setdefault((target, result.name or ""), result)) is not result
        }
        for result, other in clashes.values():
            theirs = self.composed(other).root.child("name")
            who = (
                "two jobs of this sweep"
                if result.path == other.path
                else f"{display_path(result.path)} and {display_path(other.path)}"
            )
            notes = (("the other job's name", theirs.place),) if theirs else ()
            message = f"{who} are both named {result.name}"
            hint = (
                "make the name differ for each value, or use none in it"
                if result.path == other.path
                else "rename one of them"
            )
            problem = Problem("duplicate-name", ("name",), message, hint, notes=notes)
            yield from self.composed(result).diagnose([problem])


def _file_kind(composed: Composed) -> FileKind:
    if not composed.problems:
        return FileKind.JOB
    missing = {problem.key for problem in composed.problems if problem.rule == "missing-key"}
    missing &= {("name",), ("command",)}
    rules = {problem.rule for problem in composed.problems}
    if "manifest-as-job" in rules:
        return FileKind.MANIFEST
    is_packaged = "@package" in composed.root.place.source.text[:2000]
    if len(missing) == 2 or (missing and is_packaged):
        return FileKind.PART
    return (
        FileKind.LACKING
        if missing or rules & {"missing-value", "unknown-reference"}
        else FileKind.JOB
    )


def rendered_files(results: Iterable[Result]) -> dict[str, str]:
    """Return the text of each rendered file, by its path under the output folder."""
    return {
        f"{target}/{result.name}/{name}": text
        for result in results
        for target, files in result.files.items()
        for name, text in files.items()
    }


_batch: Batch  # set in each worker, which inherits it through fork


def _work(units: Sequence[Unit]) -> list[Result]:
    return _batch.run(units)


def _start_worker(batch: Batch) -> None:
    import signal
    import threading

    global _batch
    _batch = batch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()


def _end_with(parent: int) -> None:
    """Exit when the parent process is gone, or this worker would wait for work for ever."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _in_parallel(batch: Batch, chunks: Sequence[Sequence[Unit]]) -> Iterator[list[Result]]:
    # Imported here, since most commands compile too few jobs to fork.
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import loky

    workers = min(loky.cpu_count(), len(chunks) // 4)
    if workers < 2 or sys.platform == "win32":
        yield from map(batch.run, chunks)
        return

    gc.freeze()  # or each worker's collector would copy every page that it inherits
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_worker, (batch,)
    )
    try:
        yield from pool.map(_work, chunks)
    finally:
        pool.shutdown(cancel_futures=True)
        gc.unfreeze()

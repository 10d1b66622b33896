"""Record where a submitted job came from, so that it can be compiled again with other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dcompile.config.load import Loaded, load_composed
from dcompile.config.workspace import Workspace
from dcompile.diagnostics.credentials import credentials_in
from dcompile.job import Job
from dcompile.pipeline import Compiler
from dcompile.snapshot import Snapshot
from dcompile.submission.calls import PlatformError
from dcompile.submission.jobs import Facts


class Origin(NamedTuple):
    """A job's file with the command line's words, and the job's place in the sweep of those."""

    path: Path
    overrides: Sequence[str]
    multirun: bool
    point: int
    points: int


@dataclass(frozen=True, eq=False, repr=False)
class _SentSnapshot(Snapshot):
    """Code that the platform has already. The folder may have changed since."""

    sent: Facts | None = None

    def __post_init__(self) -> None:
        assert self.sent
        self.__dict__.update(digest=self.sent["digest"], tar_size=self.sent["tar_size"], tar=b"")

    def holds(self, path: str) -> bool:
        return path not in (self.sent or {})["lacks"]


def describe(origin: Origin, workspace: Workspace, job: Job, identity: str) -> Facts | None:
    """Return a record's `source`, or None if that would hold a credential."""
    if credentials_in(list(origin.overrides)):
        return None
    return {
        **origin._asdict(),
        "path": str(origin.path.absolute()),
        "config_dirs": [str(folder.absolute()) for folder in workspace.config_dirs],
        "allow_env": workspace.allow_env,
        "code": job.snapshot and _sent(job, job.snapshot),
        "identity": identity,
        "changes": {},
        # The size of an elastic job within its range, if `resize` has chosen one.
        "nodes": None,
        "in_place": False,
    }


def _sent(job: Job, snapshot: Snapshot) -> Facts:
    files = job.requirements.files if job.requirements and not job.shipped_requirements else ()
    inside = (f.relative_to(snapshot.folder) for f in files if f.is_relative_to(snapshot.folder))
    lacks = [file.as_posix() for file in inside if not snapshot.holds(file.as_posix())]
    return {"digest": snapshot.digest, "tar_size": snapshot.tar_size, "lacks": lacks}


def compiler_for(source: Facts) -> Compiler:
    folders = [Path(folder) for folder in source["config_dirs"]]
    return Compiler(Workspace(folders, source["allow_env"], keep_jobs=True))


def load(compiler: Compiler, source: Facts, changes: Mapping[str, str]) -> Loaded:
    """Compose the job again, with these values and with the code that it was submitted with."""
    path = Path(source["path"])
    words = [*source["overrides"], *(f"{key}={value}" for key, value in changes.items())]
    variants = compiler.workspace.variants(path, words, source["multirun"])
    loaded = load_composed(compiler.workspace, path, variants.compose(source["point"]))
    if loaded.job and variants.size != source["points"]:
        raise PlatformError("the change would alter the job's sweep", "cancel it, and submit again")
    if not (loaded.job and source["code"]):
        return loaded
    snapshot = _SentSnapshot(loaded.job.code_folder, (), {}, sent=source["code"])
    return loaded._replace(job=loaded.job.everywhere(lambda job: replace(job, snapshot=snapshot)))

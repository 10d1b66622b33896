"""Compose a job from its file, its config groups and the overrides."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dcompile import limits
from dcompile.config import schema as schemas
from dcompile.config.composed import Composed
from dcompile.config.decode import read_source
from dcompile.config.entries import Entry, as_choice, read_entries
from dcompile.config.files import ConfigFile, SearchPath, as_config
from dcompile.config.interpolate import Resolver
from dcompile.config.merge import Merger
from dcompile.config.nodes import Node
from dcompile.config.overrides import Override, parse_override
from dcompile.config.project import FILE_NAME, Project, find_project_file, load_project
from dcompile.config.reader import parse
from dcompile.problems import Problem, Refusal, Source, dotted, refusal

if TYPE_CHECKING:
    from dcompile.config.defaults import Layer

FORMAT_VERSION = 1

_NEEDS_ALL_FILES = ("missing-value", "unknown-reference")
_MANIFESTS = (
    ("a Kubernetes manifest", ({"apiVersion", "kind"},)),
    ("a Vertex AI job", ({"workerPoolSpecs"}, {"worker_pool_specs"}, {"jobSpec"}, {"job_spec"})),
    ("a SageMaker request", ({"TrainingJobName"}, {"AlgorithmSpecification"})),
    (
        "an Azure ML job",
        ({"$schema", "environment"}, {"type", "environment"}, {"compute", "environment"}),
    ),
)


class Workspace:
    """What the jobs of one command share: options, and whatever has been read already."""

    def __init__(
        self, config_dirs: Sequence[Path] = (), allow_env: bool = False, keep_jobs: bool = False
    ) -> None:
        self.config_dirs = tuple(config_dirs)
        self.allow_env = allow_env
        # For a job that is composed again later, and must not pick up edits made meanwhile.
        self._jobs: dict[Path, ConfigFile] | None = {} if keep_jobs else None
        self._files: dict[Path, ConfigFile] = {}
        self._project_files: dict[Path, Path | None] = {}
        self._projects: dict[Path, Project] = {}
        self._searches: dict[Path, SearchPath] = {}
        self._lists: dict[object, list[Layer]] = {}

    def project(self, folder: Path) -> Project | None:
        if folder not in self._project_files:
            self._project_files[folder] = find_project_file(folder)
        file = self._project_files[folder]
        if file and file not in self._projects:
            self._projects[file] = load_project(file)
        return self._projects[file] if file else None

    def search_path(self, folder: Path) -> SearchPath:
        if folder not in self._searches:
            project = self.project(folder)
            shared = (*self.config_dirs, *(project.config_dirs if project else ()))
            roots = (project.root, *shared) if project else ()
            self._searches[folder] = SearchPath((folder, *shared), roots, self._files)
        return self._searches[folder]

    def compose(self, path: Path, overrides: Sequence[str] = ()) -> Composed:
        """The job's tree, resolved. What went wrong on the way is in its `problems`."""
        search = self.search_path(path.parent)
        problems: list[Problem] = []
        try:
            job = (self._jobs or {}).get(path) or _read_job(path, search)
            if self._jobs is not None:
                self._jobs[path] = job
            return self._compose(job, overrides, search, problems)
        except Refusal as refused:
            nothing = Node({}, Source(path, "").start())
            return Composed(nothing, [*problems, refused.problem], complete=False)

    def _compose(
        self, job: ConfigFile, texts: Sequence[str], search: SearchPath, problems: list[Problem]
    ) -> Composed:
        choices, overrides = self._sort_overrides(texts, search, problems)
        layers, complete = self._layers(job, choices, search, problems)
        merger = Merger(job.source.start(), self.allow_env)
        for file, package, _ in layers:
            problems += file.problems
            merger.merge(file.body, package)
        for override in overrides:
            try:
                merger.apply(override)
            except Refusal as refused:
                problems += [refused.problem] * complete
        _check_version(merger.root)
        resolver = Resolver(merger.root, self.allow_env)
        root = resolver.resolve_all()
        problems += merger.problems
        if root is None:
            return Composed(
                Node({}, job.source.start()), problems + resolver.problems, complete=False
            )
        # Without all of its files, a job is bound to lack values.
        problems += (p for p in resolver.problems if complete or p.rule not in _NEEDS_ALL_FILES)
        for file, _, chosen in layers:
            problems += _shadowed(root, job, file, chosen) if chosen else ()
        sources = [file.source for file, _, _ in layers] + [o.key_place.source for o in overrides]
        order = {source: index for index, source in enumerate(sources)}
        return Composed(root, problems, resolver.failed, order, complete)

    def _sort_overrides(
        self, texts: Sequence[str], search: SearchPath, problems: list[Problem]
    ) -> tuple[tuple[Entry, ...], list[Override]]:
        choices, values = [], []
        for text in texts:
            try:
                override = parse_override(text)
                if _is_choice(override, search):
                    choices.append(as_choice(override, self.allow_env))
                else:
                    values.append(override)
            except Refusal as refused:
                problems.append(refused.problem)
        return tuple(choices), values

    def _layers(
        self,
        job: ConfigFile,
        choices: tuple[Entry, ...],
        search: SearchPath,
        problems: list[Problem],
    ) -> tuple[list[tuple[ConfigFile, str, Entry | None]], bool]:
        """The files to merge, and whether that is all of them."""
        try:
            entries = read_entries(job.defaults, self.allow_env)
            if not entries and not choices and job.package in (None, "_global_"):
                return [(job, "", None)], True
            memo = (search, entries, choices, job.package)
            if memo not in self._lists:
                from dcompile.config.defaults import list_layers  # Hydra is slow to import

                self._lists[memo] = list_layers(job, choices, search, self.allow_env)
        except Refusal as refused:
            problems.append(refused.problem)
            return [(job, "", None)], False
        layers = [(file or job, package, chosen) for file, package, chosen in self._lists[memo]]
        # Files may override each other's values, so they get more room than their result.
        if sum(file.values for file, _, _ in layers) > 2 * limits.VALUES:
            message = f"the job's files together pass the limit of {limits.VALUES:,} values"
            raise refusal("limit", job.source.start(), message)
        return layers, True


def _read_job(path: Path, search: SearchPath) -> ConfigFile:
    if not search.allows(path):
        message = "this is a link to a file outside the project and its config folders"
        raise refusal("outside-project", Source(path, "").start(), message)
    source = read_source(path)
    if path.name == FILE_NAME:
        raise refusal("not-a-job", source.start(), "this is the project file, not a job")
    parsed = parse(source)
    if not parsed.documents:
        hint = "a job needs at least a name and a command"
        raise refusal("not-a-job", source.start(), "the file is empty", hint)
    if what := manifest_kind(parsed.documents[0]):
        hint = f"turn it into a job with `dcompile import {path.name}`"
        raise refusal(
            "manifest-as-job", source.start(), f"this is {what}, not a dcompile job", hint
        )
    return as_config(source, parsed)


def manifest_kind(document: Node) -> str | None:
    keys = set(document.value) if isinstance(document.value, dict) else set()
    if "image" in keys:  # then `environment` is a slip for `env`
        keys.discard("environment")
    return next((what for what, signs in _MANIFESTS if any(sign <= keys for sign in signs)), None)


def _is_choice(override: Override, search: SearchPath) -> bool:
    value = override.value.value if override.value else None
    options = search.options(override.key)
    if not options or isinstance(value, dict):
        return False
    # A folder named `code` or `image` may hold YAML files without being a config group.
    schema = schemas.job_schema()["properties"].get(override.key)
    return not schema or "string" not in schemas.types_of(schema) or value in options


def _check_version(root: Node) -> None:
    """A newer format's other faults are not faults, so this one comes alone."""
    node = root.child("version")
    if (
        node
        and re.fullmatch(r"[0-9]{1,9}", str(node.value))
        and int(str(node.value)) > FORMAT_VERSION
    ):
        message = f"the job is in format version {node.value}, newer than this dcompile knows"
        hint = f"upgrade dcompile; this one reads version {FORMAT_VERSION}"
        raise refusal("format-version", node.place, message, hint)


def _shadowed(root: Node, job: ConfigFile, option: ConfigFile, chosen: Entry) -> Iterator[Problem]:
    for key, node in root.leaves():
        lost = next((old for old in node.history() if old.place.source is option.source), None)
        if lost and node.place.source is job.source and lost.as_text() != node.as_text():
            choice = chosen.place.source.text
            yield Problem(
                "shadowed-choice",
                key,
                f"{choice} sets {dotted(key)}, but the job overrides it",
                "put _self_ first in defaults to let the groups win",
                notes=(
                    ("the chosen option sets it here", lost.place),
                    ("it is chosen here", chosen.place),
                ),
            )

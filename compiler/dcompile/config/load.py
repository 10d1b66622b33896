"""Build the `Job` from a composed tree."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from dcompile import limits, units
from dcompile.config.args import read_args
from dcompile.config.compose import Workspace
from dcompile.config.composed import Composed
from dcompile.config.files import absolute
from dcompile.config.merge import Merger
from dcompile.config.nodes import Node
from dcompile.config.project import Project
from dcompile.config.validate import validate
from dcompile.gpus import parse_gpu
from dcompile.hostnames import expand_hosts
from dcompile.job import Arg, Host, Job
from dcompile.problems import BadValue, Key, Problem, shown

T = TypeVar("T")

# Taken over as the schema leaves them.
_PLAIN = (
    "description",
    "image",
    "workdir",
    "shell",
    "framework",
    "nproc_per_node",
    "spot",
    "max_restarts",
)
_SECTIONS = ("vertex", "azureml", "k8s", "local")
_RESOURCES: dict[str, Callable[[str], Any]] = {
    "gpu": parse_gpu,
    "cpu": units.cpus,
    "memory": units.size,
    "disk": units.size,
    "shm": units.size,
}


@dataclass(frozen=True)
class Loaded:
    composed: Composed
    project: Project | None
    job: Job | None  # None if too little is known of it to run the rules
    targets: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def load(workspace: Workspace, path: Path, overrides: tuple[str, ...] = ()) -> Loaded:
    project = workspace.project(path.parent)
    composed = workspace.compose(path, overrides)
    checked = validate(composed.root, "job.json")
    composed.problems += (
        problem
        for problem in checked.problems
        if problem.key not in composed.set_aside
        and (composed.complete or problem.rule != "missing-key")
    )
    composed.set_aside |= checked.set_aside
    data = checked.data
    targets = tuple(data.get("targets", project.targets if project else ()))
    ignore = (*data.get("ignore", ()), *(project.ignore if project else ()))
    if not composed.complete or len(checked.problems) > limits.DIAGNOSTICS:
        return Loaded(composed, project, None, targets, ignore)
    origin = path.relative_to(project.root).as_posix() if project else path.name
    job = _Builder(composed, workspace, path.parent, origin).job(data)
    return Loaded(composed, project, job, targets, ignore)


class _Builder:
    def __init__(self, composed: Composed, workspace: Workspace, folder: Path, origin: str) -> None:
        self.composed = composed
        self.search = workspace.search_path(folder)
        self.folder = folder
        self.origin = origin
        self.style = "flags"

    def reject(self, problem: Problem) -> None:
        self.composed.problems.append(problem)
        self.composed.set_aside.add(problem.key)

    def attempt(self, key: Key, parse: Callable[[], T]) -> T | None:
        try:
            return parse()
        except BadValue as error:
            self.reject(error.at(key))
            return None

    def job(self, data: dict[str, Any]) -> Job:
        self.style = data.get("args_style", self.style)
        hosts = self.attempt(("hosts",), lambda: self.hosts(data.get("hosts"))) or ()
        least, most = self.nodes(data.get("nodes", str(len(hosts) or 1)))
        # The placeholders let the rules run on a job whose name or command was set aside.
        job = Job(
            name="job",
            command=("true",),
            folder=self.folder,
            origin=self.origin,
            code=self.code(data["code"]) if "code" in data else None,
            nodes=most,
            min_nodes=least if least < most else None,
            timeout=units.duration(data["timeout"]) if "timeout" in data else None,
            labels=_present(data.get("labels", {})),
            hosts=hosts,
            sections={name: data[name] for name in _SECTIONS if name in data},
            **{name: data[name] for name in _PLAIN if name in data},
        )
        job = self.overlay(replace(job, name=data.get("name", job.name)), data, ())
        if "local" in data:
            job = replace(job, local=self.overlay(job, data["local"], ("local",)))
        return job

    def overlay(self, job: Job, data: dict[str, Any], scope: Key) -> Job:
        """Apply the keys that the job sets, and that a section may set again for itself."""
        command = data.get("command", job.command)
        stated = {name: _RESOURCES[name](text) for name, text in data.get("resources", {}).items()}
        return replace(
            job,
            command=command if isinstance(command, str) else tuple(command),
            args=self.args(scope) if "args" in data else job.args,
            setup=_setup(data["setup"]) if "setup" in data else job.setup,
            env=_present({**job.env, **data.get("env", {})}),
            resources=replace(job.resources, **stated) if stated else job.resources,
            scope=scope,
        )

    def args(self, scope: Key) -> tuple[Arg, ...]:
        root = self.composed.root
        args, inherited = root.find((*scope, "args")) or root, root.child("args")
        layer_of = self.composed.layer_of
        if (
            scope
            and inherited
            and isinstance(inherited.value, dict)
            and isinstance(args.value, dict)
        ):
            own = {id(node.place) for _, node in args.leaves()}
            merger = Merger(root.place)
            for layer in (inherited, args):
                merger.merge(Node({"args": layer}, root.place))
            args = merger.root.child("args") or args
            self.composed.problems += merger.problems

            def layer_of(node: Node) -> int:
                return self.composed.layer_of(node) + (id(node.place) in own) * 10**6

        problems: list[Problem] = []
        words = read_args(args, self.style, layer_of, problems)
        self.composed.problems += (replace(problem, scope=scope) for problem in problems)
        return words

    def nodes(self, value: str | dict[str, int]) -> tuple[int, int]:
        if isinstance(value, str):
            return units.node_range(value)
        return self.attempt(
            ("nodes",), lambda: units.checked_range(value["min"], value["max"])
        ) or (1, 1)

    def hosts(self, value: str | list[Any] | None) -> tuple[Host, ...]:
        items = (
            {("hosts",): value}
            if isinstance(value, str)
            else {("hosts", i): v for i, v in enumerate(value or ())}
        )
        hosts: list[Host] = []
        for key, item in items.items():
            text, slots = (
                (item, None) if isinstance(item, str) else (item["name"], item.get("slots"))
            )
            try:
                names = expand_hosts(text, limits.NODES - len(hosts))
            except BadValue as error:
                if error.rule == "limit":
                    raise
                self.reject(error.at(key))
            else:
                hosts += (Host(name, slots, key) for name in names)
        return tuple(hosts)

    def code(self, text: str) -> Path | None:
        folder = absolute(self.folder / text.replace("\\", "/"))
        if not os.path.isdir(folder):
            hint = "give the program's folder, relative to the job's file"
            self.reject(
                Problem("missing-folder", ("code",), f"there is no folder {shown(text)}", hint)
            )
        elif not self.search.allows(folder):
            message = f"{shown(text)} is outside the project and its config folders"
            self.reject(Problem("outside-project", ("code",), message, "move it into the project"))
        else:
            return folder
        return None


def _present(mapping: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in mapping.items() if value is not None}


def _setup(value: str | list[str]) -> tuple[Arg, ...]:
    if isinstance(value, str):
        return (Arg(value, ("setup",)),)
    return tuple(Arg(line, ("setup", index)) for index, line in enumerate(value))

"""Build the `Job` from a composed tree."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dcompile.config.args import read_args
from dcompile.config.compose.composed import Composed
from dcompile.config.compose.files import absolute
from dcompile.config.compose.merge import Merger
from dcompile.config.include import include_deepspeed_config
from dcompile.config.local import CommandLine, is_given
from dcompile.config.params import check_params
from dcompile.config.project import Project
from dcompile.config.schema import schemas
from dcompile.config.schema.roles import role_types
from dcompile.config.schema.targets import pin_keys
from dcompile.config.schema.validate import validate
from dcompile.config.workspace import Workspace
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics import limits
from dcompile.diagnostics.problems import BadValue, Key, Problem, dotted
from dcompile.diagnostics.wording import shown
from dcompile.job import Arg, Group, Host, Job, Mount, Purpose, Requirements, Secret
from dcompile.values import units
from dcompile.values.accelerators import NO_ACCELERATOR, parse_gpu
from dcompile.values.hosts import expand_hosts
from dcompile.values.paths import as_text, on_disk

T = TypeVar("T")

# The keys whose validated values go into the `Job` unchanged.
_PLAIN = (
    "description",
    "ship_code",
    "workdir",
    "shell",
    "framework",
    "nproc_per_node",
    "interconnect",
    "on_oom",
    "spot",
    "max_restarts",
)
# For each key of `resources`, the field of `Resources` that holds it, and its parser.
_RESOURCES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "gpu": ("accelerator", parse_gpu),
    "cpu": ("cpu", units.cpus),
    "memory": ("memory", units.size),
    "disk": ("disk", units.size),
    "shm": ("shm", units.size),
}


class Loaded(NamedTuple):
    """A job, with the tree that it was built from and the project that it belongs to."""

    composed: Composed
    project: Project | None
    job: Job | None  # None if too little is known of it to run the rules
    targets: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def load(workspace: Workspace, path: Path, overrides: tuple[str, ...] = ()) -> Loaded:
    return load_composed(workspace, path, workspace.compose(path, overrides))


def load_composed(workspace: Workspace, path: Path, composed: Composed) -> Loaded:
    project = workspace.project(path.parent)
    include_deepspeed_config(composed, workspace.search_path(path.parent))
    checked = validate(composed.root, "job.json")
    composed.problems += (
        problem
        for problem in checked.problems
        if problem.key not in composed.invalid_keys
        and (composed.complete or problem.rule != "missing-key")
    )
    composed.invalid_keys |= checked.invalid_keys
    data = checked.data
    targets = tuple(data.get("targets", project.targets if project else ()))
    ignore = (*data.get("ignore", ()), *(project.ignore if project else ()))
    if not composed.complete or len(checked.problems) > limits.DIAGNOSTICS:
        return Loaded(composed, project, None, targets, ignore)
    composed.problems += check_params(composed.root)
    origin = as_text(path.relative_to(project.root).as_posix() if project else path.name)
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
        self.composed.invalid_keys.add(problem.key)

    def attempt(self, key: Key, parse: Callable[[], T]) -> T | None:
        try:
            return parse()
        except BadValue as error:
            self.reject(error.at(key))
            return None

    def job(self, data: dict[str, Any]) -> Job:
        self.style = data.get("args_style", self.style)
        hosts = self.attempt(("hosts",), lambda: self.hosts(data.get("hosts"))) or ()
        stated, types = data.get("roles", {}), role_types()
        roles = {n: stated[n] for n in types if n in stated and stated[n].get("replicas", 1)}
        on_top = sum(
            role.get("replicas", 1)
            for name, role in roles.items()
            if types[name].purpose is not Purpose.TRAINS
        )
        least, most = self.nodes(data.get("nodes", str(max(1, len(hosts) - on_top))))
        # The placeholders let the rules run on a job whose name or command was invalid.
        job = Job(
            name=data.get("name", "job"),
            command=("true",),
            folder=self.folder,
            origin=self.origin,
            code=self.code(data["code"]) if "code" in data else None,
            requirements=self.requirements(data.get("requirements")),
            nodes=most,
            min_nodes=least if least < most else None,
            timeout=units.duration(data["timeout"]) if "timeout" in data else None,
            grace=units.duration(data["grace"]) if "grace" in data else None,
            labels=_present(data.get("labels", {})),
            hosts=hosts,
            launcher_args=tuple(data.get("launcher_args", ())),
            mounts=tuple(_mount(*item) for item in _present(data.get("mounts", {})).items()),
            secrets=tuple(_secret(*item) for item in _present(data.get("secrets", {})).items()),
            sections={name: data[name] for name in schemas.sections() if name in data},
            **{name: data[name] for name in _PLAIN if name in data},
        )
        job = self.overlay(job, data, ())
        if roles:
            job = replace(job, roles={n: self.role(job, n, own) for n, own in roles.items()})
        if "local" not in data:
            return job
        return replace(job, local=job.everywhere(lambda each: self.locally(each, data["local"])))

    def locally(self, job: Job, stated: dict[str, Any]) -> Job:
        """Apply the `local` section, except for the values that the command line sets."""
        root, scopes = self.composed.root, [*dict.fromkeys([(), job.scope])]
        empty = Node({}, root.place)
        command_line = CommandLine(self.composed, scopes, self.style)
        section = command_line.remainder(root.child("local") or empty) or empty
        data = {name: value for name, value in stated.items() if section.child(name)}
        data["env"] = {n: v for n, v in data.get("env", {}).items() if section.find(("env", n))}
        layers = [*(root.find((*scope, "args")) for scope in scopes), section.child("args")]
        here = self.overlay(job, data, ("local",), layers)
        if not isinstance(data.get("args"), list) or is_given(section.child("args") or empty):
            return here
        # A list has no names to merge by. Of a flag that is given twice, programs take the last.
        given = (
            word
            for word in job.args
            if (node := root.find((*job.scope, *word.key)) or root.find(word.key))
            and (is_given(node) or is_given(node.origin()))
        )
        return replace(here, args=(*here.args, *given))

    def role(self, job: Job, name: str, own: dict[str, Any]) -> Group:
        sections = dict(job.sections)
        purpose, inherits_gpus = role_types()[name]
        if not inherits_gpus:
            job = replace(
                job,
                nproc_per_node=None,
                resources=replace(job.resources, accelerator=NO_ACCELERATOR),
            )
        # A pinned machine would bring back the resources that the role does not share.
        for cloud, pin in pin_keys() if not inherits_gpus or "resources" in own else ():
            sections[cloud] = {k: v for k, v in sections.get(cloud, {}).items() if k != pin}
        for section in own.keys() & schemas.sections():
            sections[section] = _merged_section(section, sections.get(section, {}), own[section])
        variant = self.overlay(replace(job, sections=sections), own, ("roles", name))
        stated = frozenset(own) - {"replicas"}
        return Group(name, purpose, own.get("replicas", 1), variant, stated=stated)

    def overlay(
        self, job: Job, data: dict[str, Any], scope: Key, args: list[Node | None] | None = None
    ) -> Job:
        """Apply the keys that the job sets, and that a section may set again for itself."""
        args = args or [self.composed.root.find((*at, "args")) for at in dict.fromkeys([(), scope])]
        command = data.get("command", job.command)
        self.warn_of_blanks(scope)
        texts = data.get("resources", {})
        stated = {
            field: parse(texts[key]) for key, (field, parse) in _RESOURCES.items() if key in texts
        }
        return replace(
            job,
            command=command if isinstance(command, str) else tuple(command),
            image=data.get("image", job.image),
            args=self.args(args, scope) if "args" in data else job.args,
            setup=_setup(data["setup"]) if "setup" in data else job.setup,
            env=_present({**job.env, **data.get("env", {})}),
            resources=replace(job.resources, **stated) if stated else job.resources,
            scope=scope,
        )

    def warn_of_blanks(self, scope: Key) -> None:
        """Warn of a blank value that overrides nothing. A written `null` is on purpose."""
        for section, wanted in (("args", "true for a bare flag"), ("env", '"" for empty text')):
            values = self.composed.root.find((*scope, section))
            if not values or all(isinstance(node.value, str) for _, node in values.items()):
                continue
            for key, node in values.leaves((*scope, section)):
                if node.value is None and node.place[1:3] == node.place[3:] and not node.overrode:
                    message, hint = (
                        f"{dotted(key)} has no value, so it is left out",
                        f"write {wanted}, or null",
                    )
                    self.composed.problems.append(Problem("empty-value", key, message, hint))

    def args(self, layers: list[Node | None], scope: Key) -> tuple[Arg, ...]:
        """Return the words of the layers' `args`. A mapping merges, and a list replaces."""
        root = self.composed.root
        if not scope:
            return read_args(
                root.child("args") or root,
                self.style,
                self.composed.layer_of,
                self.composed.problems,
            )
        merger = Merger(root.place)
        depths: dict[int, int] = {}
        for depth, own in enumerate(layers):
            so_far = merger.root.child("args")
            if not own or not isinstance(own.value, (dict, list)):
                continue
            if so_far and type(so_far.value) is not type(own.value):
                merger = Merger(root.place)
            merger.merge(Node({"args": own}, root.place))
            depths |= {id(node.place): depth for _, node in own.leaves()}

        def layer_of(node: Node) -> int:
            return depths.get(id(node.place), 0) * 10**6 + self.composed.layer_of(node)

        problems = merger.problems
        words = read_args(
            merger.root.child("args") or Node([], root.place), self.style, layer_of, problems
        )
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

    def requirements(self, value: str | list[str] | None) -> Requirements | None:
        if not value:
            return None
        from dcompile.config.requirements import read_requirements  # slow to import

        return read_requirements(value, self.composed, self.search)

    def code(self, text: str) -> Path | None:
        folder = absolute(self.folder / on_disk(text.replace("\\", "/")))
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


def _merged_section(name: str, ours: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a role's keys to a section. Only a mapping of texts, such as a selector, merges."""
    merged = {**ours, **own}
    for key in ours.keys() & own.keys():
        if schemas.holds_text(schemas.at(schemas.job_schema(), (name, key))):
            merged[key] = {**ours[key], **own[key]}
    return merged


def _mount(variable: str, value: str | dict[str, Any]) -> Mount:
    key = ("mounts", variable)
    if isinstance(value, str):
        return Mount(variable, {"uri": Arg(value, key)})
    uris = {
        name: Arg(uri, (*key, name))
        for name, uri in value.items()
        if name not in ("writable", "path")
    }
    return Mount(variable, uris, value.get("writable", False), value.get("path"))


def _secret(variable: str, value: str | dict[str, str]) -> Secret:
    fields = {"name": value} if isinstance(value, str) else value
    return Secret(
        variable, fields["name"], fields.get("key", variable), fields.get("fetch") == "self"
    )


def _present(mapping: dict[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in mapping.items() if value is not None}


def _setup(value: str | list[str]) -> tuple[Arg, ...]:
    if isinstance(value, str):
        return (Arg(value, ("setup",)),)
    return tuple(Arg(line, ("setup", index)) for index, line in enumerate(value))

"""Apply the keys that a job sets, and that a role or a section may set again for itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dcompile.config.args import read_args
from dcompile.config.command_line import CommandLine, is_given
from dcompile.config.compose.composed import Composed
from dcompile.config.compose.merge import Merger
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.problems import Key, Problem, dotted
from dcompile.job import Arg, Job
from dcompile.values import units
from dcompile.values.accelerators import parse_gpu
from dcompile.values.tpus import parse_tpu

T = TypeVar("T")

# For each key of `resources`, the field of `Resources` that holds it, and its parser.
_RESOURCES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "gpu": ("accelerator", parse_gpu),
    "tpu": ("accelerator", parse_tpu),
    "cpu": ("cpu", units.cpus),
    "memory": ("memory", units.size),
    "disk": ("disk", units.size),
    "shm": ("shm", units.size),
}


class Overlays:
    """Lays the keys of a role, of a target's section or of `local` over a job."""

    def __init__(self, composed: Composed, style: str) -> None:
        self.composed, self.style = composed, style

    def sections(self, job: Job, stated: Mapping[str, Mapping[str, Any]]) -> Job:
        """Apply each section in turn, except for the values that the command line sets."""
        root, scopes = self.composed.root, [*dict.fromkeys([(), job.scope])]
        empty = Node({}, root.place)
        command_line = CommandLine(self.composed, scopes, self.style)
        layers = [root.find((*scope, "args")) for scope in scopes]
        given = [
            word
            for word in job.args
            if (node := root.find((*job.scope, *word.key)) or root.find(word.key))
            and (is_given(node) or is_given(node.origin()))
        ]
        for name, values in stated.items():
            section = command_line.remainder(root.child(name) or empty) or empty
            data = {key: value for key, value in values.items() if section.child(key)}
            data["env"] = {n: v for n, v in data.get("env", {}).items() if section.find(("env", n))}
            layers.append(section.child("args"))
            job = self.overlay(job, data, (name,), layers)
            # A list has no names to merge by. Of a repeated flag, programs take the last.
            if isinstance(data.get("args"), list) and not is_given(layers[-1] or empty):
                job = replace(job, args=(*job.args, *given))
        return job

    def overlay(
        self, job: Job, data: dict[str, Any], scope: Key, args: Sequence[Node | None] = ()
    ) -> Job:
        """Apply the keys in `data`, which are those at `scope`. `args` lists layers to merge."""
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
            env=present({**job.env, **data.get("env", {})}),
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

    def args(self, layers: Sequence[Node | None], scope: Key) -> tuple[Arg, ...]:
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


def present(mapping: dict[str, T | None]) -> dict[str, T]:
    return {name: value for name, value in mapping.items() if value is not None}


def _setup(value: str | list[str]) -> tuple[Arg, ...]:
    if isinstance(value, str):
        return (Arg(value, ("setup",)),)
    return tuple(Arg(line, ("setup", index)) for index, line in enumerate(value))

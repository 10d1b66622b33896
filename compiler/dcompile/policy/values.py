"""The values that a key has on the platform: the job's, and any that a patch puts in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from dcompile.config.compose.composed import Composed
from dcompile.config.schema.targets import target_tables
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.problems import Key, dotted
from dcompile.frameworks import processes_per_node
from dcompile.job import GPU, SERVICE, TARGET_OVERRIDES, Arg, Job
from dcompile.plan import Plan
from dcompile.plan.overridden import InEffect, Overridden
from dcompile.planner.overridden import keys_in_effect
from dcompile.planner.usage import Amount, Usage
from dcompile.values.accelerators import gpu_text
from dcompile.values.tpus import tpu_text

if TYPE_CHECKING:
    from dcompile.config.policy.conditions import Condition

_SIZE: tuple[Key, ...] = (GPU, ("nodes",))
_TIMEOUT: Key = ("timeout",)
_SHORT_FOR = {"mounts": "uri", "secrets": "name"}


class Value(NamedTuple):
    """A value, which is None if it is not set, and the keys of the job that decide it."""

    node: Node | None
    key: Key
    related: tuple[Key, ...] = ()
    why_unknown: str = ""

    @property
    def described(self) -> str:
        if self.node is None:
            return "is not set"
        return f"is {self.node.value[:200]}" if isinstance(self.node.value, str) else "is set"


class Subject(NamedTuple):
    """A job on one target, or on none, in which case it has no plan and no usage."""

    composed: Composed
    job: Job
    plan: Plan | None = None
    usage: Usage | None = None
    overridden: Sequence[Overridden] = ()

    def views(self) -> Iterator[View]:
        groups = self.plan.groups if self.plan else self.job.groups()
        roles = {g.role if g.role in self.job.roles else None: g.job for g in groups}
        return (View(self, role, job) for role, job in roles.items())


@dataclass(frozen=True, eq=False)
class View:
    """The job as the nodes of one role get it."""

    subject: Subject
    role: str | None
    job: Job

    @property
    def target(self) -> str | None:
        return self.subject.plan.capabilities.name if self.subject.plan else None

    def has_key(self, wanted: Condition) -> bool:
        """Return False for another target's key, or for one that only a target would decide."""
        # A rule about the program's arguments is not about a service that lacks them.
        if self.job.framework == SERVICE and wanted.key[0] == "args":
            own = self._own(wanted)
            return bool(own.node or own.why_unknown)
        if self.job.framework == SERVICE and wanted.name == "nproc_per_node":
            return False
        if wanted.key[0] in target_tables():
            return (
                wanted.key[0] == self.target if self.target else bool(self._stated(wanted.key).node)
            )
        return bool(self.target) or wanted.name not in ("target", "total.usd")

    def values(self, wanted: Condition) -> Iterator[Value]:
        if wanted.key[0] == "total":
            yield self._total(wanted.name)
            return
        yield self._own(wanted)
        for each in self.subject.overridden:
            if each.name == wanted.name and each.is_known:
                yield Value(self._text(each.value), each.by)
            elif _overlap(each.name, wanted.name):
                yield Value(None, each.by, (), f"{dotted(each.by)} overrides it")

    def _text(self, value: object) -> Node | None:
        return None if value is None else Node(str(value), self.subject.composed.root.place, True)

    def _total(self, name: str) -> Value:
        job = self.subject.job
        usage = self.subject.usage or Usage(
            Amount(sum(group.replicas * group.job.resources.gpus for group in job.groups())),
            Amount(job.timeout and job.timeout / 3600, "the job has no timeout"),
            Amount(None),
        )
        amount, (key, *related) = {
            "total.gpus": (usage.gpus, _SIZE),
            "total.hours": (usage.hours, (_TIMEOUT,)),
            "total.usd": (usage.usd, (_TIMEOUT, *_SIZE)),
        }[name]
        if amount.value is None:
            return Value(None, amount.by or key, (*related, ("name",)), amount.why_not)
        number = f"{amount.value:.{2 if name == 'total.usd' else 6}f}".rstrip("0").rstrip(".")
        return Value(self._text(number), key, tuple(related))

    @cached_property
    def _in_effect(self) -> dict[str, InEffect]:
        if not (plan := self.subject.plan):
            return {}
        own = (spec for spec in plan.specs if spec.job.scope == self.job.scope)
        return keys_in_effect(plan, next(own, plan.specs[0]))

    def _own(self, wanted: Condition) -> Value:
        job, stated = self.job, self._stated(wanted.key)
        is_absence = wanted.switch is False
        if (found := self._in_effect.get(wanted.name)) and (found.by or not is_absence):
            return stated._replace(node=self._text(found.value), key=found.by or stated.key)
        # A pinned machine or the hosts may decide these, and a range counts at its largest.
        if wanted.name == "resources.gpu":
            gpu = job.resources.accelerator
            return stated._replace(node=self._text(gpu_text(gpu) if gpu and gpu.gpus else 0))
        if wanted.name == "resources.tpu":
            return stated._replace(
                node=self._text(job.resources.tpu and tpu_text(job.resources.tpu))
            )
        if wanted.name in ("target", "nodes", "nproc_per_node"):
            counts = {"nodes": job.nodes, "nproc_per_node": processes_per_node(job)}
            return stated._replace(node=self._text(counts.get(wanted.name, self.target)))
        if wanted.key[0] == "nodes" and (job.min_nodes or not is_absence):
            count = (wanted.key[1] == "min" and job.min_nodes) or job.nodes
            return self._stated(("nodes",))._replace(node=self._text(count))
        if wanted.key[0] == "args" and job.args:
            return self._argument(wanted, stated)
        if short := self._short_form(wanted, stated):
            return short
        if stated.node is None and isinstance(default := wanted.schema.get("default"), str | int):
            return stated._replace(node=None if is_absence else self._text(default))
        return stated

    def _argument(self, wanted: Condition, stated: Value) -> Value:
        if wanted.name == "args":
            words = [node for arg in self.job.args if (node := self._text(arg.text))]
            return stated._replace(node=self.subject.composed.root.holding(words))
        named = re.compile(rf"[-+]*{re.escape(wanted.key[1])}(?:=|\Z)")
        listed = (arg for arg in self.job.args if isinstance(arg.key[-1], int))
        if stated.node is None and (word := next((a for a in listed if named.match(a.text)), None)):
            return Value(None, word.key, (), "args is a list")
        return stated

    def _short_form(self, wanted: Condition, stated: Value) -> Value | None:
        """Return a mount as its URI on this target, or a secret as its name, however written."""
        top, *rest = wanted.key
        if top not in _SHORT_FOR or rest[1:] not in ([], [_SHORT_FOR[top]]):
            return None
        names = {s.variable: Arg(s.name, (top, s.variable)) for s in self.job.secrets}
        uris = {m.variable: m.uri_for(self.target or "") for m in self.job.mounts}
        entries = {n: each for n, each in (uris if top == "mounts" else names).items() if each}
        if rest:
            found = entries.get(rest[0])
            is_mapping = "object" in wanted.about
            return Value(self._text(found.text), found.key) if found and not is_mapping else None
        if not stated.node or wanted.looks_into_entries:
            return None
        texts = {name: node for name, each in entries.items() if (node := self._text(each.text))}
        return stated._replace(
            node=stated.node.holding({**{str(n): each for n, each in stated.node.items()}, **texts})
        )

    def _stated(self, key: tuple[str, ...]) -> Value:
        """Look the key up in a service, the target's section, a role and the job, in that order."""
        scopes: list[Key] = [(self.target,)] if self.target and key[0] in TARGET_OVERRIDES else []
        if self.job.framework == SERVICE:
            own = self.job.scope
            is_whole = key[0] in ("command", "args") or (
                key[0] == "resources" and self.subject.composed.root.find((*own, "resources"))
            )
            scopes = [own] if is_whole else [own, *scopes, ()]
        else:
            scopes += [("roles", self.role), ()] if self.role else [()]
        found: list[tuple[Key, Node]] = []
        for scope in scopes:
            top = self.subject.composed.root.find((*scope, key[0]))
            if top and top.value is not None:
                found += _under(top, (*scope, key[0]), key[1:])[-1:]
                if not isinstance(top.value, dict):  # only a mapping merges
                    break
        if not found or found[0][1].value in (None, [], {}):
            if not found and () not in scopes:
                return Value(None, (*scopes[0], *key))
            return Value(None, found[0][0] if found else key, (("name",),) * (not found))
        at, node = found[0]
        if all(isinstance(each.value, dict) for _, each in found):
            merged = {str(n): item for _, each in reversed(found) for n, item in each.items()}
            node = node.holding({n: item for n, item in merged.items() if item.value is not None})
        return Value(node, at)


def _under(node: Node, at: Key, steps: tuple[str, ...]) -> list[tuple[Key, Node]]:
    """Return what a mapping has at a path, whether its keys are nested or dotted."""
    if not steps:
        return [(at, node)]
    path, found = ".".join(steps), []
    for name, inner in node.value.items() if isinstance(node.value, dict) else ():
        # An argument's name may be written with its dashes.
        bare = name.lstrip("-") if at[-1] == "args" else name
        if f"{path}.".startswith(f"{bare}."):
            found += _under(inner, (*at, name), tuple(filter(None, path[len(bare) :].split("."))))
    return found


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")

"""Write a composed job as one file, which `dcompile run` takes from any folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import yaml

from dcompile.config.command_line import CommandLine
from dcompile.config.load import Loaded
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.credentials import masked
from dcompile.diagnostics.problems import Key, dotted
from dcompile.job import Job
from dcompile.values.paths import as_text

_HEADER = "# The job as it was composed for this run, with credentials masked.\n"
_CORE = "tag:yaml.org,2002:"


def recorded_job(loaded: Loaded) -> str:
    composed, job = loaded.composed, loaded.job
    assert job
    root = composed.root
    changes: dict[Key, Node | None] = {
        key: Node(as_text(str(path)), root.place) for key, path in _paths(job, root)
    }
    # In a file, `local` would win over what the command line has set.
    if local := root.child("local"):
        style = str((root.child("args_style") or Node("flags", root.place)).value).lower()
        changes["local",] = CommandLine(composed, [()], style).remainder(local)
        if job.local and (args := local.child("args")) and isinstance(args.value, list):
            words = [Node(word.text, root.place) for word in job.local.args]
            changes["local", "args"] = args.holding(words)
    for key, node in {**changes, ("sweep",): None}.items():
        root = _with(root, key, node)
    text = yaml.serialize(_as_yaml(root, composed.secrets), allow_unicode=True, width=2**20)
    return _HEADER + str(text)


def masked_keys(loaded: Loaded) -> list[str]:
    """Return the keys of a recorded job whose values are still masked."""
    root = loaded.composed.root
    leaves = root.leaves() if root.place.source.text.startswith(_HEADER) else ()
    return [dotted(key) for key, node in leaves if "****" in str(node.value)]


def _paths(job: Job, root: Node) -> Iterator[tuple[Key, object]]:
    """Yield each key whose path is relative to the job's file, with its whole path."""
    yield ("code",), job.code_folder
    if (stated := root.child("requirements")) and isinstance(stated.value, str):
        yield ("requirements",), job.folder / stated.value
    for uri in filter(None, (mount.uri_for("local") for mount in job.mounts)):
        if ":" not in uri.text and not uri.text.startswith("~"):
            yield uri.key, os.path.normpath(job.folder / uri.text)


def _with(node: Node, key: Key, new: Node | None) -> Node:
    children = {str(name): child for name, child in node.items()}
    name = str(key[0])
    if new := _with(children.get(name, node.holding({})), key[1:], new) if key[1:] else new:
        return node.holding({**children, name: new})
    return node.holding({each: child for each, child in children.items() if each != name})


def _as_yaml(node: Node, secrets: list[str]) -> yaml.Node:
    if isinstance(node.value, dict):
        pairs = [(_scalar(n, True), _as_yaml(item, secrets)) for n, item in node.value.items()]
        return yaml.MappingNode(f"{_CORE}map", pairs)
    if isinstance(node.value, list):
        return yaml.SequenceNode(f"{_CORE}seq", [_as_yaml(item, secrets) for item in node.value])
    if node.value is None:
        return _scalar("null", True)
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", masked(node.value, secrets))
    return _scalar(text, node.plain)


def _scalar(text: str, is_plain: bool) -> yaml.Node:
    """Return text as it was written, since quotes decide whether `true` is a switch."""
    if not is_plain:
        return yaml.ScalarNode(f"{_CORE}str", text, style='"')
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    return yaml.ScalarNode(tag, text)

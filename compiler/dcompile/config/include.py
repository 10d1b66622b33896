"""Put a DeepSpeed config file into the job's tree, so that its values have positions too."""

from __future__ import annotations

import os
from pathlib import Path

from dcompile.config.composed import Composed
from dcompile.config.files import SearchPath, absolute
from dcompile.config.nodes import Node
from dcompile.problems import Problem, Refusal, shown

_KEY = ("deepspeed", "config")


def include_deepspeed_config(composed: Composed, search: SearchPath) -> None:
    root, section, node = composed.root, composed.root.child(_KEY[0]), composed.root.find(_KEY)
    if not section or not node or not isinstance(node.value, str):
        return
    try:
        file = search.load(_path(node.value, search))
    except Refusal as refused:
        composed.problems.append(refused.problem)
        composed.set_aside.add(_KEY)
        return
    composed.problems += file.problems
    composed.layers.setdefault(file.source, 0)
    config = Node(file.body.value, node.place, key_place=node.key_place, overrode=node.overrode)
    assert isinstance(root.value, dict) and isinstance(section.value, dict)
    composed.root = root.holding(
        {**root.value, _KEY[0]: section.holding({**section.value, _KEY[1]: config})}
    )


def _path(name: str, search: SearchPath) -> Path:
    path = absolute(search.folders[0] / name)
    if not os.path.isfile(path):
        hint = "give a JSON file's path, relative to the job's file"
        raise Refusal(Problem("unreadable-file", _KEY, f"there is no file {shown(name)}", hint))
    if not search.allows(path):
        message = f"{shown(name)} is outside the project and its config folders"
        raise Refusal(Problem("outside-project", _KEY, message, "move it into the project"))
    return path

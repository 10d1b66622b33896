"""Recognise which target a manifest is for, by the `signs` in each target's table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from dcompile.config.schema.targets import Sign, target_tables
from dcompile.config.yaml.nodes import Node


def target_of(document: Node, for_import: bool = False) -> str | None:
    """Return the target whose manifest the document is, or None."""
    if not (for_import or any(name in _first_keys() for name, _ in document.items())):
        return None  # as for nearly every job
    tables = target_tables().items()
    tests = [(name, table.signs) for name, table in tables]
    tests += [(name, table.weak_signs) for name, table in tables if for_import]
    return next((name for name, signs in tests if _shows_any(document, signs)), None)


@cache
def _first_keys() -> frozenset[str]:
    """Return the top-level keys of which a document needs one to show any of the `signs`."""
    signs = (sign for table in target_tables().values() for sign in table.signs)
    names = (keys for sign in signs for keys, wanted in sign.items() if wanted)
    return frozenset(key.partition(".")[0] for keys in names for key in keys.split("|"))


def _shows_any(document: Node, signs: Sequence[Sign]) -> bool:
    return any(all(_holds(document, *entry) for entry in sign.items()) for sign in signs)


def _holds(document: Node, keys: str, wanted: bool | str) -> bool:
    found = [node for key in keys.split("|") if (node := document.find(tuple(key.split("."))))]
    if isinstance(wanted, bool):
        return bool(found) == wanted
    return any(isinstance(node.value, str) and re.search(wanted, node.value) for node in found)

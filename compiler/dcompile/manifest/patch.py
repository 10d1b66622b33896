"""Apply a job's patches to a rendered document."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import yaml

from dcompile.diagnostics.problems import Key, Problem, Refusal, dotted
from dcompile.diagnostics.wording import choose_from, shown
from dcompile.manifest.render import Quoted, as_yaml

_OPERATIONS = {
    "add": "value",
    "replace": "value",
    "test": "value",
    "remove": "path",
    "move": "from",
    "copy": "from",
}
# Each `copy` can double the document.
_MOST_COPIES = 8


def read_yaml(text: str) -> Any:
    # The C loader takes no subclass of str.
    return yaml.load(text.encode(), yaml.CSafeLoader)


def patches_in(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the patches of a target's section, by their keys."""
    return {name: value for name, value in section.items() if name.endswith("patch")}


def patched(text: str, patch: dict[str, Any] | list[Any] | None, key: Key) -> Quoted:
    """Apply a JSON Merge Patch (a mapping, RFC 7386) or a JSON Patch (a list, RFC 6902)."""
    if not patch:
        return Quoted(text)
    document = read_yaml(text)
    if isinstance(patch, dict):
        return as_yaml(merged(document, patch))
    if sum(operation.get("op") == "copy" for operation in patch) > _MOST_COPIES:
        raise Refusal(
            Problem("limit", key, f"a patch has a limit of {_MOST_COPIES} copy operations")
        )
    for index, operation in enumerate(patch):
        document = _operate(document, operation, (*key, index))
    return as_yaml(document)


def merged(document: Any, patch: Any, by_name: bool = False) -> Any:
    """Apply a merge patch. With `by_name`, lists of named items merge item by item."""
    if by_name and _named(document) and _named(patch) and patch:
        items = {item["name"]: item for item in document}
        for item in patch:
            items[item["name"]] = merged(items.get(item["name"]), item, by_name)
        return list(items.values())
    if not isinstance(patch, dict):
        return patch
    result = dict(document) if isinstance(document, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value, by_name)
    return result


def _named(items: Any) -> bool:
    """Return whether all items have distinct names. One volume may be mounted twice."""
    if not isinstance(items, list):
        return False
    names = [item.get("name") if isinstance(item, dict) else None for item in items]
    return all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _operate(document: Any, operation: dict[str, Any], key: Key) -> Any:
    import jsonpatch
    import jsonpointer

    def failure(reason: str, hint: str | None = None) -> Refusal:
        return Refusal(Problem("patch", key, f"{dotted(key)} cannot be applied: {reason}", hint))

    name = str(operation.get("op", ""))
    if name not in _OPERATIONS:
        raise failure(f"{shown(name)} is not an op", choose_from(name, _OPERATIONS))
    for field in ("path", _OPERATIONS[name]):
        if field not in operation:
            raise failure(f"it has no `{field}`")
    path = shown(str(operation["path"]))
    try:
        document = jsonpatch.apply_patch(document, [copy.deepcopy(operation)], in_place=True)
    except jsonpatch.JsonPatchTestFailed:
        raise failure(f"the test of {path} fails") from None
    except (
        jsonpatch.JsonPatchException,
        jsonpointer.JsonPointerException,
        TypeError,
        LookupError,
        ValueError,
    ):
        hint = "compile without the patch to see the document; a path looks like /spec/items/0"
        raise failure(f"the document has no place for {name} {path}", hint) from None
    if not isinstance(document, dict):
        raise failure("the document must stay a mapping")
    return document


def dict_at(value: Any, *names: str) -> dict[str, Any]:
    """Return the mapping at this path, or an empty one. A patch may have put anything there."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def dicts_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

"""Check part of a document against one of the schemas in `schemas/vendors/`.

A patch is no whole document: it lacks required keys, and removes others with null. So this walks
the few keywords that those schemas use, and names the job's key at each fault.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dcompile.config.schema.files import read_schema
from dcompile.diagnostics.problems import Key, Problem
from dcompile.diagnostics.wording import choose_from, closest, listing, shown

Schema = dict[str, Any]

_TYPES = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
}
_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
}


class Vendor(NamedTuple):
    """One vendor's schema, and the rules under which its findings are reported."""

    name: str
    unknown_rule: str
    type_rule: str

    @property
    def definitions(self) -> dict[str, Schema]:
        found: dict[str, Schema] = read_schema(f"vendors/{self.name}.json")["$defs"]
        return found

    @property
    def title(self) -> str:
        return str(read_schema(f"vendors/{self.name}.json")["title"])

    def resolved(self, schema: Schema) -> Schema:
        while "$ref" in schema:
            schema = self.definitions[schema["$ref"].rpartition("/")[2]]
        return schema

    def properties(self, schema: Schema) -> dict[str, Schema]:
        return dict(self.resolved(schema).get("properties", {}))

    def at(self, schema: Schema, steps: Iterable[str], key: Key) -> Schema | Problem:
        """Return the schema at the end of a path, or the problem of a step that is unknown."""
        for step in steps:
            schema = self.resolved(schema)
            if "items" in schema and (step == "-" or step.isdecimal()):
                schema = schema["items"]
            elif step in schema.get("properties", ()):
                schema = schema["properties"][step]
            elif schema.get("additionalProperties") is False:
                return self._unknown(schema, step, key)
            else:
                schema = schema.get("additionalProperties", {})
        return schema

    def check(self, value: Any, schema: Schema, key: Key) -> Iterator[Problem]:
        schema = self.resolved(schema)
        # A tool that runs after dcompile, such as Flux, may fill a ${...} in.
        if value is None or (isinstance(value, str) and "${" in value):
            return
        if not _has_type(value, schema):
            wanted = schema.get("title") or listing(_WORDS[each] for each in schema["type"])
            is_scalar = "string" in schema["type"] and not isinstance(value, str | dict | list)
            hint = "put it in quotes" if is_scalar else None
            yield Problem(self.type_rule, key, f"{self.title} takes {wanted} here", hint)
        elif isinstance(value, str) and value not in schema.get("enum", [value]):
            message = f"{self.title} has no choice {shown(value)} here"
            yield Problem(self.unknown_rule, key, message, choose_from(value, schema["enum"]))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.check(item, schema.get("items", {}), (*key, index))
        elif isinstance(value, dict):
            for name, item in value.items():
                inner = self.at(schema, [str(name)], (*key, name))
                if isinstance(inner, Problem):
                    yield inner
                else:
                    yield from self.check(item, inner, (*key, name))

    def _unknown(self, schema: Schema, name: str, key: Key) -> Problem:
        known = schema.get("properties", {})
        plain = {each.replace("_", ""): each for each in reversed(known)}
        guess = plain.get(closest(name.replace("_", ""), plain) or "")
        hint = f"did you mean {guess}?" if guess else None
        for outer, inner in known.items() if not guess else ():
            if name in self.properties(inner):
                hint = f"it belongs under {outer}"
        message = f"{self.title} has no key {shown(name)} here"
        return Problem(self.unknown_rule, key, message, hint, at_key=key[-1] == name, near=name)


def _has_type(value: Any, schema: Schema) -> bool:
    if "type" not in schema:
        return True
    is_whole = isinstance(value, float) and value.is_integer()
    if not {*_TYPES.get(int if is_whole else type(value), ())} & {*schema["type"]}:
        return False
    return not isinstance(value, str) or bool(re.search(schema.get("pattern", ""), value))

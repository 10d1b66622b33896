"""The keys that a policy may name."""

from __future__ import annotations

from dcompile.config.schema import schemas
from dcompile.config.schema.schemas import Schema
from dcompile.config.schema.suggest import unknown_key
from dcompile.config.schema.targets import target_tables
from dcompile.config.yaml.nodes import Node
from dcompile.diagnostics.positions import Place
from dcompile.diagnostics.problems import refusal
from dcompile.diagnostics.wording import closest, shown

TOTALS = ("total.gpus", "total.hours", "total.usd")


def resolve(name: str, place: Place) -> tuple[tuple[str, ...], Schema]:
    """Return a dotted key's steps, and its schema. Raises Refusal if no job can have it."""
    if name in TOTALS:
        return tuple(name.split(".")), {"type": "number"}
    if name == "target":
        return (name,), {"type": "string", "enum": list(target_tables())}
    schema, steps = schemas.job_schema(), name.split(".")
    if "*" in name:
        hint = "name the mapping, and give it propertyNames or additionalProperties"
        raise refusal("unknown-key", place, "a policy's key cannot be a pattern", hint)
    for index, step in enumerate(steps):
        # The name of a label, a variable or an argument may have dots of its own.
        if step and (schemas.holds_text(schema) or steps[:index] == ["args"]):
            return (*steps[:index], ".".join(steps[index:])), {}
        if step.isdecimal():
            hint = f"name {'.'.join(steps[:index])}, and give it items or contains"
            raise refusal("unknown-key", place, "a policy's key cannot name a list's item", hint)
        inner = schemas.child(schema, step)
        is_mapping = not schema or "object" in schemas.types_of(schema)
        # Each job of a sweep has lost its `sweep`.
        if inner is None or not (is_mapping and step) or steps[0] == "sweep":
            message = f"a job has no key {shown(name)}"
            raise refusal("unknown-key", place, message, _hint(steps, index, place))
        schema = inner
    return tuple(steps), schema


def _hint(steps: list[str], index: int, place: Place) -> str | None:
    job = schemas.job_schema()
    named = (key for key, _ in schemas.keys_of(job) if key[0] not in ("roles", "services", "sweep"))
    known = ["target", *TOTALS, *(".".join(map(str, key)) for key in named)]
    if guess := closest(".".join(steps), known, cutoff=0.8):
        return f"did you mean {guess}?"
    if steps[0] == "total":
        return f"use {', '.join(TOTALS)}"
    if not schemas.at(job, tuple(steps[:index])).get("properties"):
        return None
    _, meant = unknown_key(Node({}, place), job, tuple(steps[: index + 1]))
    return f"did you mean {'.'.join(map(str, (*meant, *steps[index + 1 :])))}?" if meant else None

"""Azure ML's inputs and outputs: plain values go into the command, and folders become mounts."""

from __future__ import annotations

import re
from dataclasses import replace

from dcompile.config.nodes import MISSING
from dcompile.importers.fields import Field, respelled
from dcompile.importers.reading import Pool, Reading, merged_word, variable_for
from dcompile.words import Var

_EXPRESSION = re.compile(r"\$\{\{\s*([\w.-]+)\s*\}\}")
_EXPORT = re.compile(r'export ([A-Za-z_]\w*)="\$\{\{((?:in|out)puts\.\w+)\}\}"; ')
_OPTIONAL = re.compile(r"\$\[\[(.*?)\]\]")
_LITERALS = ("literal", "string", "integer", "number", "boolean")
_MOUNTED = ("", "ro_mount", "rw_mount", "mount", "readonlymount", "readwritemount")

Values = dict[str, str | Var | None]


def read_command(job: Field, pool: Pool, reading: Reading) -> None:
    field = job["command"]
    line, names = field.text(), {}
    while found := _EXPORT.match(line):
        names[found[2]], line = found[1], line[found.end() :]
    variables = job["environment_variables"].entries()
    values: Values = {}
    for side in ("inputs", "outputs"):
        for name, entry in job[side].entries().items():
            taken = [*variables, *reading.job.get("mounts", {})]
            variable = names.get(f"{side}.{name}") or variable_for(name, taken)
            values[f"{side}.{name}"] = value = _value(entry, variable, side == "outputs", reading)
            used = [line, *(each.peek() for each in variables.values())]
            if isinstance(value, str) and not any(f"{side}.{name}" in text for text in used):
                entry.warn(f"the input {name} is left out: the command does not use it")
        job.skip(side)
    if mounts := reading.job.get("mounts"):
        reading.job["mounts"] = {n: mounts[n] for n in (*names.values(), *mounts) if n in mounts}

    def optional(found: re.Match[str]) -> str:
        given = all(values.get(name) is not None for name in _EXPRESSION.findall(found[1]))
        return found[1] if given else ""

    parts = _filled(_OPTIONAL.sub(optional, line), values, field)
    line = "".join(part if isinstance(part, str) else f"${{{part.name}}}" for part in parts)
    # Azure's examples continue a command on a line that starts with a flag.
    pool.line = re.sub(r"(?<!\\)\n\s*(?=--)", " ", line)
    for name, entry in variables.items():
        pool.env[name] = merged_word(_filled(entry.text(), values, entry))
        pool.env_fields[name] = entry


def _filled(text: str, values: Values, field: Field) -> list[str | Var]:
    parts: list[str | Var] = []
    for index, piece in enumerate(_EXPRESSION.split(text)):
        value = values.get(piece) if index % 2 else piece
        if value is None:
            field.warn(f"the manifest gives no value for {piece}", "fill in the ???")
        parts.append(f"'{MISSING}'" if value is None else value)
    return parts


def _value(entry: Field, variable: str, writable: bool, reading: Reading) -> str | Var | None:
    if entry.is_text:
        # The CLI hands a switch on as Python spells it.
        is_switch = isinstance(entry.node.as_yaml(), bool)
        return entry.text().capitalize() if is_switch else entry.text()
    entry = replace(entry, node=respelled(entry.node, snake=True, keep=()))
    stated = entry["type"] or entry["job_input_type"] or entry["job_output_type"]
    kind, given = stated.text().lower(), entry["value"] or entry["default"]
    if kind in _LITERALS or given:
        return given.text() if given else None
    uri = (entry["path"] or entry["uri"]).text()
    if kind not in ("", "uri_folder"):
        stated.warn(
            f"a mount is a folder, so the type {kind} is lost", "mount the folder around it"
        )
    if entry["mode"].text().lower() not in _MOUNTED:
        entry["mode"].warn("the data is mounted, so this mode is lost")
    if not uri.startswith("azureml:"):
        hint = f"set mounts.{variable} to azureml://datastores/NAME/paths/PATH"
        entry.warn(f"{entry.name} is not in a datastore that the manifest names", hint)
    mount = {"uri": uri} if uri.startswith("azureml:") else {"azureml": MISSING}
    if uri and ":" not in uri:
        mount["local"] = uri
    writable |= entry["mode"].peek().lower() in ("rw_mount", "readwritemount")
    reading.set(("mounts", variable), {**mount, **({"writable": True} if writable else {})})
    entry.drop_rest("a mount has no such setting")
    return Var(variable)

"""The parser behind each `format` of the schemas. A pattern could only say "no match"."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable

from dcompile import units
from dcompile.gpus import parse_gpu
from dcompile.patterns import lazy
from dcompile.problems import BadValue, shown

_NAME = lazy(r"[a-z](?:[a-z0-9-]*[a-z0-9])?")
_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = lazy(rf"{_LABEL}(?:\.{_LABEL})*(?::[0-9]+)?")
_COMPONENT = lazy(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = lazy(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_DIGEST = lazy(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


def job_name(text: str) -> str:
    if _NAME.fullmatch(text):
        return text
    fixed = re.sub(r"[^a-z0-9]+", "-", text[:100].lower()).strip("-")
    fixed = fixed if fixed[:1].isalpha() else f"job-{fixed}".strip("-")
    message = f"{shown(text)} cannot be a name: it becomes a host name"
    hint = f"use {fixed}: lower-case letters, digits and -, starting with a letter"
    raise BadValue(message, hint, "invalid-name")


def image(text: str) -> str:
    if fault := _image_fault(text):
        message = f"{shown(text)} is not an image reference: {fault}"
        raise BadValue(
            message, "write REGISTRY/NAME:TAG, such as acme.io/trainer:1.4", "image-reference"
        )
    return text


def _image_fault(text: str) -> str | None:
    if "://" in text:
        return f"it starts with {text.partition('://')[0][:20]}://"
    if text.startswith("azureml:") and (text.count(":") > 1 or "@latest" in text):
        return "an Azure ML environment goes under azureml.environment"
    rest, at, digest = text.partition("@")
    *folders, last = rest.split("/")
    name, colon, tag = last.partition(":")
    if len(rest) - len(tag) > 256:
        return "the name is longer than 255 characters"
    hosted = folders and re.search(r"[.:]|^localhost\Z", folders[0])
    if hosted and not _REGISTRY.fullmatch(folders.pop(0)):
        return "the registry is not a host name"
    for part in (*folders, name):
        if not _COMPONENT.fullmatch(part):
            if _COMPONENT.fullmatch(part.lower()):
                return "the name must be lower case"
            return "each part of the name takes lower-case letters and digits, joined by . _ or -"
    if colon and not _TAG.fullmatch(tag):
        return "a tag takes 1 to 128 letters, digits, _ . and -"
    if at and not _DIGEST.fullmatch(digest):
        return "a digest is sha256: and 64 hexadecimal digits"
    return None


def options(text: str) -> list[str]:
    """A string of command-line options, as a shell would split it."""
    try:
        words = shlex.split(text[:100_000])
    except ValueError:
        raise BadValue(f"{shown(text)} has a quote that is never closed") from None
    if words and not words[0].startswith("--"):
        raise BadValue(f"{shown(text)} does not start with an option", "write it like --num-cpus=0")
    return words


FORMATS: dict[str, Callable[[str], object]] = {
    "cpus": units.cpus,
    "gpu": parse_gpu,
    "image": image,
    "job-name": job_name,
    "nodes": units.node_range,
    "options": options,
    "size": units.size,
    "time-span": units.duration,
}

"""Keep a manifest's credentials out of the job, wherever in it they stand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from dcompile.config.nodes import MISSING
from dcompile.credentials import credentials_in, is_credential
from dcompile.importers.reading import Data
from dcompile.importers.write import REMOVED

# Their values name a secret, and are not one.
_REFERENCES = ("secrets", "image_pull_secrets", "secretKeyRef", "imagePullSecrets")
# `check` warns only where it is sure. A copy cannot be taken back, so import also doubts these.
_LIKELY_NAME = r"[\w-]{0,40}[_-](?:KEY|PWD|CREDENTIALS?|AUTH|PAT)"
_RANDOM = r"(?=[\w+=-]{0,200}[0-9][A-Za-z]{1,20}[0-9])[\w+=-]{8,}"
_LIKELY = re.compile(
    rf"\b{_LIKELY_NAME}=[\"']?({_RANDOM})(?![\w./:+=-])"
    r"|Authorization: *(?:Bearer|Basic|token) +([\w+/=.~-]{8,})"
    r"|\blogin\b[^;&|\n]{0,200}? -p +[\"']?([^\s$\"'][^\s\"';&|]{5,})"
)


def is_secret(name: str, text: str) -> bool:
    likely = re.fullmatch(_LIKELY_NAME, name) and re.fullmatch(_RANDOM, text)
    return bool(likely) or is_credential(name, text)


def credentials(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        # In a script, a `;` after the value ends the statement.
        lines = value.splitlines()
        yield from (found.removesuffix(";") for line in lines for found in credentials_in(line))
        yield from ("".join(groups) for groups in _LIKELY.findall(value))
        yield from [value] if "PRIVATE KEY-----" in value else ()
    elif isinstance(value, list):
        flags = [(a, b) for a, b in pairwise(value) if isinstance(a, str) and a.startswith("-")]
        yield from _named(flags)
        yield from (found for item in value for found in credentials(item))
    elif isinstance(value, dict):
        own = {name: item for name, item in value.items() if name not in _REFERENCES}
        yield from _named([*own.items(), (value.get("name"), value.get("value"))])
        yield from (found for item in own.values() for found in credentials(item))


def _named(pairs: list[tuple[Any, Any]]) -> Iterator[str]:
    for name, text in pairs:
        # A value that merely holds one is searched as text, so that the rest of it is kept.
        if isinstance(name, str) and isinstance(text, str) and not is_credential("", text):
            yield from [text] if is_secret(name, text) else ()


def _standing(secret: str) -> str:
    """A password that is a plain word may also be a part of an image's name or of a path."""
    return rf"(?<![\w/.-]){secret}(?![\w/.-])" if secret.isalpha() else re.escape(secret)


def scrubbed(job: Data, secrets: list[str]) -> tuple[Data, list[str]]:
    """The job, which cannot compile until each gap is dealt with, and the secrets it lost."""
    removed: dict[str, None] = {}

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: v if name in _REFERENCES else clean(v) for name, v in value.items()}
        if isinstance(value, list):
            return [clean(item) for item in value]
        for secret in secrets if isinstance(value, str) else ():
            value, count = re.subn(_standing(secret), REMOVED, value)
            removed.update({secret: None} if count else {})
        return value

    job = clean(job)
    return job | ({"params": {"removed": MISSING}} if removed else {}), list(removed)

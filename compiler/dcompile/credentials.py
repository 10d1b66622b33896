"""Recognise credentials, so that they are warned about and never printed."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dcompile.patterns import lazy

_TOKEN = lazy(
    r"(?<![A-Za-z0-9])(?:"
    r"hf_[A-Za-z0-9]{30,}"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?:ant-|proj-)[\w-]{20,}|sk-[A-Za-z0-9]{32,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|AIza[\w-]{35}|ya29\.[\w-]{20,}"
    r"|xox[abprs]-[\w-]{10,}|dapi[0-9a-f]{32}|wandb_v1_\w{30,}|nvapi-[\w-]{30,}"
    r"|eyJ[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]{8,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*"
    r"|(?<=AccountKey=)[\w+/=]{20,}|(?<=[?&]sig=)[\w%+/=]{20,}"
    r")"
)
_URL_PASSWORD = lazy(r"://[^\s/:@]{0,100}:(?!\$[{A-Z])([^\s/@]{3,200})@")
_NAME = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|[_-]PASS|PASSPHRASE"
    r"|(?:API|ACCESS|SECRET|PRIVATE|ACCOUNT|STORAGE|WANDB|OPENAI)[_-]?KEY)"
)
_SECRET_NAME = lazy(_NAME + r"\Z", re.IGNORECASE)
# A name and what follows it on a line: in YAML, in a Kubernetes list, or as a flag.
_NAMED = lazy(
    rf"([\w-]{{0,40}}{_NAME})[\"']?(?:, value:| ?[:=]|(?= [^\s-]))"
    r" *(?:\"([^\"]*)|'([^']*)|([^\s,}]+))",
    re.IGNORECASE,
)
_BLOCK_VALUE = lazy(rf"\s*([\w-]{{0,40}}{_NAME}): +([^\"'#]+?)\s*(?:#|\Z)", re.IGNORECASE)
_LOGIN = lazy(r"\blogin +([0-9a-f]{40})\b")
# A tokenizer's special tokens are not passwords.
_VOCABULARY = lazy(r"(?:^|[_-])(?:[BE]OS|PAD|UNK|SEP|CLS|MASK|STOP|START|END)[_-]TOKEN", re.I)
# A path, a reference, a placeholder or a setting.
_HARMLESS = lazy(
    r"/[a-z]+/|[~.]+/|[<\[]|\$[{(A-Z_]|\w+://|projects/|arn:"
    r"|(?:disabled|enabled|required|optional)\Z"
)
_A_NAME = lazy(r"[a-z]+[0-9]?(?:-[a-z]+[0-9]?)+")


def is_credential(name: str, value: str) -> bool:
    return bool(_by_shape(value)) or _by_name(name, value)


def _by_shape(text: str) -> list[str]:
    if len(text) < 8:  # none is shorter, and most words are
        return []
    return [*_TOKEN.findall(text), *_URL_PASSWORD.findall(text), *_LOGIN.findall(text)]


def _by_name(name: str, value: str) -> bool:
    if len(value) < 7 or not _SECRET_NAME.search(name[-40:]) or _VOCABULARY.search(name):
        return False
    # HF_TOKEN_SECRET: hf-token names a secret.
    return not (
        _HARMLESS.match(value) or (name.upper().endswith("SECRET") and _A_NAME.fullmatch(value))
    )


def credentials_in(line: str) -> list[str]:
    """In a line of a file, which need not be valid YAML."""
    pairs = [
        (found[1], found[2] or found[3] or found[4] or "")
        for found in _NAMED.finditer(line)
        # Only a flag has its value after a mere space.
        if found[1].startswith("--") or not re.match(r" [^:=]", line[found.end(1) :])
    ]
    pairs += [(whole[1], whole[2])] if (whole := _BLOCK_VALUE.match(line)) else []
    return _by_shape(line) + [value for name, value in pairs if _by_name(name, value)]


def mask(text: str, known: Iterable[str]) -> str:
    """Replace credentials with as many stars, so that columns stay where they were."""
    for secret in sorted({*known, *_by_shape(text)}, key=len, reverse=True):
        text = text.replace(secret, "*" * len(secret))
    return text

"""Recognise credentials, so that they are warned about and never printed."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TOKEN = re.compile(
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
_URL_PASSWORD = re.compile(r"://[^\s/:@]{0,100}:([^\s/@$]{3,200})@")
_NAME = r"(?:TOKEN|SECRET|PASSWORD|PASSWD|(?:API|ACCESS|SECRET|PRIVATE|ACCOUNT|STORAGE)[_-]?KEY)"
_SECRET_NAME = re.compile(_NAME + r"\Z", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"([\w-]{{0,40}}{_NAME})[\"']? ?[:=] *[\"']?([^\s\"',}}]+)", re.IGNORECASE
)
# A tokenizer's special tokens are not passwords.
_VOCABULARY = re.compile(r"(?:^|[_-])(?:[BE]OS|PAD|UNK|SEP|CLS|MASK|STOP|START|END)[_-]TOKEN", re.I)
_HARMLESS = re.compile(r"[/~.$<\[]|\w+://|projects/|arn:|[\d.e+-]+\Z|(?:dis|en)abled\Z", re.I)


def is_credential(name: str, value: str) -> bool:
    return bool(_TOKEN.search(value) or _URL_PASSWORD.search(value)) or _named_as_one(name, value)


def _named_as_one(name: str, value: str) -> bool:
    if len(value) < 7 or not _SECRET_NAME.search(name) or _VOCABULARY.search(name):
        return False
    return not _HARMLESS.match(value)


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Replace credentials with as many stars, so that columns stay where they were."""
    found = [*known, *_TOKEN.findall(text), *_URL_PASSWORD.findall(text)]
    found += [value for name, value in _ASSIGNMENT.findall(text) if _named_as_one(name, value)]
    for secret in sorted(set(found), key=len, reverse=True):
        text = text.replace(secret, "*" * len(secret))
    return text

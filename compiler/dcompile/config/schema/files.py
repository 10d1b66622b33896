"""Read the files of `schemas/` as they are, without inlining their references."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parents[2] / "schemas"


@cache
def read_schema(name: str) -> Any:
    return json.loads((_FOLDER / name).read_text("utf-8"))


@cache
def has_schema(name: str) -> bool:
    return (_FOLDER / name).is_file()

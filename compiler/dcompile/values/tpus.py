"""Parse a request for a slice of TPUs, such as `v6e:4x4`."""

from __future__ import annotations

import math
import re

from dcompile.diagnostics import limits
from dcompile.diagnostics.problems import BadValue
from dcompile.diagnostics.wording import shown
from dcompile.values.accelerators import Accelerator, AcceleratorKind

_CHIPS_ON_A_HOST = 4
_SPELLINGS = {"v5litepod": "v5e", "trillium": "v6e"} | dict.fromkeys(("v7x", "tpu7x"), "7x")
_REQUEST = re.compile(
    r"(?:tpu[-_])?([a-z0-9]{1,20}) ?: ?([1-9][0-9]{0,2}(?:x[1-9][0-9]{0,2}){1,2})"
)


def parse_tpu(text: str) -> Accelerator:
    """Return one host's chips, with the slice's topology. The catalogue knows which exist."""
    found = _REQUEST.fullmatch(text.strip().lower())
    if not found or chips(found[2]) > _CHIPS_ON_A_HOST * limits.NODES:
        hint = "write a model and a topology, such as v6e:4x4; `dcompile machines --tpu` lists them"
        raise BadValue(f"{shown(text)} is not a TPU request", hint)
    count = min(chips(found[2]), _CHIPS_ON_A_HOST)
    return Accelerator(_SPELLINGS.get(found[1], found[1]), count, AcceleratorKind.TPU, found[2])


def sides(topology: str) -> list[int]:
    return [int(side) for side in topology.split("x")]


def chips(topology: str) -> int:
    return math.prod(sides(topology))


def hosts(tpu: Accelerator) -> int:
    """Count the machines of one slice."""
    return chips(tpu.topology or "1") // tpu.count


def tpu_text(tpu: Accelerator) -> str:
    return f"{tpu.model}:{tpu.topology}"

"""The memory that `on_oom` gives a node which has run out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from dcompile.values import units


def raised(limit: int, policy: Mapping[str, Any], usual_ceiling: int | None = None) -> int | None:
    """Return the next limit in bytes, or None if this one is at the ceiling."""
    ceiling = units.size(policy["max_memory"]) if "max_memory" in policy else usual_ceiling
    more: int = math.ceil(limit * policy.get("factor", 2) / units.MIB) * units.MIB
    more = min(more, ceiling // units.KIB * units.KIB) if ceiling else more
    return more if more > limit else None

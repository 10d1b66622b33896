"""A key of the job that a patch, or an option in the platform's own words, overrides."""

from __future__ import annotations

from typing import NamedTuple

from dcompile.diagnostics.problems import Key


class Overridden(NamedTuple):
    """A dotted key, the key of the job that overrides it, and the value that it gets."""

    name: str
    by: Key
    # If the value is known, None means that it is removed.
    is_known: bool = False
    value: str | None = None

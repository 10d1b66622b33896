"""Keys of a job whose value a patch, or a setting in the platform's own words, decides."""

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


class InEffect(NamedTuple):
    """The value that a key has on the platform. `by` is empty where it is a default."""

    value: str
    by: Key = ()

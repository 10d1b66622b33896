"""What becomes of a running job when its changed file is applied."""

from __future__ import annotations

from typing import NamedTuple


class Update(NamedTuple):
    """What a platform does with a changed file. `applies` is None if that is not known."""

    applies: bool | None
    why: str = ""
    # Where the file now holds another workload: the old one, and the new.
    replaces: tuple[str, str] | None = None

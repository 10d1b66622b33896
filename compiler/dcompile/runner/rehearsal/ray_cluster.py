"""The order in which a platform that manages Ray starts things. RAY_ADDRESS names the head."""

from __future__ import annotations

from collections.abc import Sequence

from dcompile.frameworks.ray import AWAIT_HEAD, AWAIT_NODES


def after_head(argv: Sequence[str]) -> tuple[str, ...]:
    return _after([AWAIT_HEAD], argv)


def after_nodes(machines: int, argv: Sequence[str]) -> tuple[str, ...]:
    return _after([AWAIT_HEAD, AWAIT_NODES.format(machines=machines)], argv)


def _after(steps: Sequence[str], argv: Sequence[str]) -> tuple[str, ...]:
    return ("sh", "-ec", "\n".join([*steps, 'exec "$@"']), "sh", *argv)

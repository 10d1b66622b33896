"""How secrets reach a node on a platform that has no field for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from dcompile.job import Secret
from dcompile.shell.script import Step


class SecretStore(NamedTuple):
    """A cloud's service that holds secrets."""

    # Returns the address from which a secret is fetched. Raises BadValue.
    address: Callable[[Secret], str]
    # Returns the steps that export each variable with the secret at its address.
    fetch: Callable[[Mapping[str, str]], tuple[Step, ...]]


class Fetching(NamedTuple):
    """The part of a node's script and variables that concerns secrets."""

    env: Mapping[str, str] = MappingProxyType({})
    # They run before `requirements` and `setup`, and export the variables in `exported`.
    steps: tuple[Step, ...] = ()
    exported: tuple[str, ...] = ()

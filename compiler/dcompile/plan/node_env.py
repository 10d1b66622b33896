"""The variables through which a node learns its rank and finds the other nodes."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from dcompile.shell.script import Step

PORT = 29500  # torch's usual one
# The variable with each node's host:port, in order and with commas between.
PEERS = "DCOMPILE_PEERS"
# The variable with the number of first nodes that are no services, in a job that has any.
MEMBERS = "DCOMPILE_MEMBERS"
# A variable that differs from one start of the job to the next, on hosts that outlive it.
RUN_ID = "DCOMPILE_RUN"


class NodeEnv(NamedTuple):
    """Variables for a node: some that the platform sets, and shell lines that export others."""

    env: Mapping[str, str] = MappingProxyType({})
    steps: tuple[Step, ...] = ()


# For a job of one node.
ALONE = NodeEnv({"NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(PORT)})
ONLY_PEER = NodeEnv({PEERS: f"127.0.0.1:{PORT}"})

"""torch.distributed: torchrun on each node, unless the platform starts the processes itself."""

from __future__ import annotations

import re

from dcompile.job import Job
from dcompile.plan import Feature, Launch, Meeting, Offer
from dcompile.words import Var, Word, literal

MEETING = Meeting.TORCH
NODE_VARIABLES = frozenset({"NODE_RANK"})
PROCESS_VARIABLES = frozenset(
    {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
)
RESTARTS = True

# Restarted processes must not read the addresses that their forerunners left in the agent's store.
# The variable sees to that for a dynamic rendezvous. The static one ignores it, so there each
# attempt gets a store of its own, on the next port.
_NO_SHARED_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
_OWN_STORE = (
    "export TORCHELASTIC_USE_AGENT_STORE=False",
    "export MASTER_PORT=$((MASTER_PORT + 1 + TORCHELASTIC_RESTART_COUNT))",
)
_SUBSTITUTED = re.compile(r"\$\$+|\$(?=\{?local_rank)")


def prefers_launcher(job: Job) -> bool:
    return bool(job.setup or job.max_restarts)


def launch(job: Job, offer: Offer, native: bool) -> Launch:
    if native:
        return Launch(env={"LOCAL_WORLD_SIZE": str(job.processes)})
    restarts = 0 if Feature.RESTARTS in offer.honours else job.max_restarts
    processes = Var("NPROC_PER_NODE") if offer.uneven else str(job.processes)
    torchrun: tuple[Word, ...] = (
        *literal(*offer.torchrun, f"--nnodes={job.nodes}"),
        ("--nproc_per_node=", processes),
        ("--node_rank=", Var("NODE_RANK")),
        ("--master_addr=", Var("MASTER_ADDR")),
        ("--master_port=", Var("MASTER_PORT")),
        *(literal(f"--max_restarts={restarts}") if restarts else ()),
        # Without the --, torchrun takes a program's `--m` for an abbreviation of its own flags.
        *literal("--no_python", "--"),
    )

    def launcher(command: tuple[Word, ...]) -> tuple[tuple[Word, ...], ...]:
        return torchrun, (command[0], *map(_unsubstituted, command[1:]))

    if restarts:
        return Launch(_NO_SHARED_STORE, launcher, _OWN_STORE)
    return Launch(launcher=launcher)


def _unsubstituted(word: Word) -> Word:
    """torchrun turns `$$` in an argument into `$`, and `$local_rank` into a number."""
    return tuple(
        _SUBSTITUTED.sub(lambda found: found[0] * 2, part) if isinstance(part, str) else part
        for part in word
    )

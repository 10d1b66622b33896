"""One local run: setup once, then the nodes, again after a failure while restarts remain."""

from __future__ import annotations

import json
import math
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dcompile import units
from dcompile.job import Job
from dcompile.plan import Plan
from dcompile.runner import cause, keeper
from dcompile.runner.fit import Fit
from dcompile.runner.hardware import Hardware, free_port
from dcompile.runner.local import ADDRESS, Local, base_environment
from dcompile.runner.output import say
from dcompile.runner.supervisor import Node, Supervisor

TIMEOUT = 124
_SAVE_STATE = (
    "import json, os, sys; json.dump([os.getcwd(), dict(os.environ)], open(sys.argv[1], 'w'))"
)


class Ending(NamedTuple):
    status: int
    message: str
    retry: bool = False


class Run:
    def __init__(
        self,
        fit: Fit,
        hardware: Hardware,
        plan: Callable[[Job, Local], Plan],
        supervisor: Supervisor,
    ) -> None:
        self.fit, self.job = fit, fit.job
        self.plan = plan
        self.supervisor = supervisor
        self.grace = units.duration(self.job.section("local").get("grace", "30s"))
        self.deadline = time.monotonic() + (self.job.timeout or math.inf)
        self.env = base_environment(self.job, hardware)
        self.cwd = self.job.code or self.job.folder
        self.exported: dict[str, str | None] = {}

    def run(self) -> int:
        started = time.monotonic()
        ending = self.set_up() or self.attempt()
        for restart in range(1, self.job.max_restarts + 1):
            if not ending.retry or self.supervisor.signals:
                break
            say(f"{ending.message}; restart {restart} of {self.job.max_restarts}")
            ending = self.attempt()
        took = units.duration_text(round(time.monotonic() - started))
        say(ending.message if ending.status else f"{ending.message} in {took}")
        return ending.status

    def set_up(self) -> Ending | None:
        """Run `setup` once, and keep its exports and its folder for all nodes."""
        if not self.job.setup:
            return None
        state = self.supervisor.folder / "after-setup"
        save = (sys.executable, "-I", "-S", "-c", _SAVE_STATE, str(state))
        [group] = self.plan(
            replace(self.job, framework="custom", command=save, args=()), Local()
        ).groups
        env = self.environment(0, free_port(), group.env)
        node = self.supervisor.start("setup", group.script.argv(), env, self.cwd)
        # Its keeper stays, and with it any server that setup left in the background.
        ending = self.follow([node])
        if ending.status or not state.exists():
            self.supervisor.stop([node], self.grace)
            return Ending(ending.status, ending.message if ending.status else "setup ended the job")
        folder, after = json.loads(state.read_text())
        self.cwd = Path(folder)
        changed = (name for name in {*env, *after} if env.get(name) != after.get(name))
        self.exported = {name: after.get(name) for name in changed}
        return None

    def attempt(self) -> Ending:
        [group] = self.plan(
            replace(self.job, setup=()), Local(self.supervisor.keeper("rank"))
        ).groups
        port = free_port()
        nodes = [
            self.supervisor.start(
                f"node {rank}",
                group.script.argv(),
                self.environment(rank, port, group.env),
                self.cwd,
            )
            for rank in range(self.job.nodes)
        ]
        ending = self.follow(nodes)
        self.supervisor.stop(nodes, self.grace)
        return ending

    def environment(self, rank: int, port: int, planned: Mapping[str, str]) -> dict[str, str]:
        wiring = {"NODE_RANK": str(rank), "MASTER_ADDR": ADDRESS, "MASTER_PORT": str(port)}
        devices = {"CUDA_VISIBLE_DEVICES": ",".join(self.fit.devices[rank])}
        merged = {**self.env, **planned, **self.exported, **wiring, **devices}
        return {name: value for name, value in merged.items() if value is not None}

    def follow(self, nodes: Sequence[Node]) -> Ending:
        while not (ending := self.interruption() or self.outcome(nodes)):
            self.supervisor.tick()
        return ending

    def interruption(self) -> Ending | None:
        if self.supervisor.signals:
            number = self.supervisor.signals[0]
            say(f"stopping within {units.duration_text(self.grace)}; Ctrl-C again kills at once")
            return Ending(128 + number, f"interrupted by {signal.Signals(number).name}")
        if self.job.timeout and time.monotonic() > self.deadline:
            return Ending(
                TIMEOUT, f"the job passed its timeout of {units.duration_text(self.job.timeout)}"
            )
        return None

    def outcome(self, nodes: Sequence[Node]) -> Ending | None:
        for rank in (rank for node in nodes for rank in node.ranks if rank.status == 0):
            rank.order(keeper.RELEASE)
        failed = [member for node in nodes for member in node.members if member.status]
        if not failed:
            return (
                Ending(0, f"{self.job.name} finished")
                if all(node.status == 0 for node in nodes)
                else None
            )
        first = cause.first_cause(failed)
        running = any(member.status is None for node in nodes for member in node.ranks or [node])
        if cause.is_echo(first) and running and time.monotonic() < first.ended + cause.PATIENCE:
            return None
        return Ending(first.status or 1, cause.describe(first), retry=True)

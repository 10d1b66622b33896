"""What the machines of one rehearsal share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from dcompile.runner.rehearsal.network import Network
from dcompile.runner.stage import Stage


@dataclass(frozen=True)
class Scene:
    stage: Stage
    network: Network
    mounts: Mapping[str, str]

    def temp(self, machine: int) -> str:
        """Stands for that machine's own /tmp."""
        folder = self.stage.folder / f"tmp{machine}"
        folder.mkdir(exist_ok=True)
        return str(folder)

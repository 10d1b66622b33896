"""What a run leaves behind: a log for each process, and its events."""

from __future__ import annotations

import contextlib
import json
import os
import time
from datetime import datetime, timezone
from pathlib import Path

from dcompile.runner.output import say


def state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "dcompile"


class Record:
    def __init__(self, name: str, parent: Path | None) -> None:
        stamp = time.strftime("%Y%m%d-%H%M%S")
        self.folder = (parent or state_folder() / "runs") / f"{name[:100]}-{stamp}-{os.getpid()}"
        # A program may print its secrets.
        self.folder.mkdir(mode=0o700, parents=True)

    def log(self, label: str, data: bytes) -> None:
        self._append(label.replace(" ", "-") + ".log", data)

    def event(self, kind: str, message: str, **facts: object) -> None:
        """Also said aloud."""
        say(message)
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        line = json.dumps({"time": now, "event": kind, "message": message, **facts})
        self._append("events.jsonl", line.encode() + b"\n")

    def _append(self, name: str, data: bytes) -> None:
        # A full disk must not end a training run.
        with contextlib.suppress(OSError), (self.folder / name).open("ab") as file:
            file.write(data)

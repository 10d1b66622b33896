"""End a forked process together with its parent."""

from __future__ import annotations

import os
import threading
import time


def end_with(parent: int) -> None:
    """Have this process exit once its parent is gone, even if that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

"""Record whether a rank exits safely: with no thread of gloo left, or after a pause for them.

The abort itself is too rare for a test to wait for.
"""

import atexit
import os
import sys
import time
from pathlib import Path

real_sleep, paused = time.sleep, []


def sleep(seconds):
    real_sleep(seconds)
    if seconds >= 1 and sys._getframe(1).f_globals["__name__"] == "__main__":
        paused.append(True)


def record():
    if "torch.distributed" not in sys.modules:
        return
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    safe = paused or not any("gloo" in name for name in names)
    with open(os.environ["GLOO_SITE_EXITS"], "a") as exits:
        print("safe" if safe else f"{sys.argv[0]} exits while gloo's threads run", file=exits)


if "LOCAL_RANK" in os.environ:
    time.sleep = sleep
    atexit.register(record)

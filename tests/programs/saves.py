"""Save on SIGTERM, which takes a moment and some output, and then exit with 0."""

import os
import signal
import sys
import time
from pathlib import Path

NODE = os.environ.get("NODE_RANK", "0")


def save(*unused):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(float(os.environ.get("SAVING", "0.5")) if NODE == "0" else 0)
    print("saving", flush=True)
    time.sleep(0.1)
    Path(f"saved-{NODE}").touch()
    sys.exit(0)


signal.signal(signal.SIGTERM, save)
with open(f"started-{NODE}", "a") as file:
    file.write(".")
time.sleep(120)

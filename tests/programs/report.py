"""Write this process's arguments and environment to the working folder.

With AWAIT_REPORTS set, stay until there are that many: some platforms end a job with its first node.
"""

import glob
import json
import os
import sys
import time


def report(**more):
    if "DEEPSPEED_CONFIG" in os.environ:
        with open(os.environ["DEEPSPEED_CONFIG"]) as file:
            more["deepspeed"] = json.load(file)
    with open(f"draft-{os.getpid()}", "w") as file:
        json.dump({"argv": sys.argv[1:], "env": dict(os.environ), **more}, file)
    os.rename(file.name, f"report-{os.getpid()}.json")
    deadline = time.monotonic() + 120
    while len(glob.glob("report-*.json")) < int(os.environ.get("AWAIT_REPORTS", 0)):
        assert time.monotonic() < deadline, "the others never reported"
        time.sleep(0.02)


if __name__ == "__main__":
    report()

"""Write this process's arguments and environment to the working folder."""

import json
import os
import sys


def report(**more):
    with open(f"report-{os.getpid()}.json", "w") as file:
        json.dump({"argv": sys.argv[1:], "env": dict(os.environ), **more}, file)


if __name__ == "__main__":
    report()

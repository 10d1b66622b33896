"""Read and run the examples of a page.

A block with `title="NAME"` is a file. In a `console` block each `$` line is a command, which must
print the lines under it, where `...` stands for anything. A block marked `cluster` needs one.
"""

import re
import subprocess
from typing import NamedTuple

from tests.support.folder import active_environment

BLOCK = re.compile(r'(?ms)^```(\w*)(?: title="(.+?)")?( cluster)?\n(.*?)^```$')


class Block(NamedTuple):
    kind: str
    title: str
    needs_cluster: bool
    text: str


def blocks_of(page):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [Block(kind, title, bool(cluster), text) for kind, title, cluster, text in found]


def commands_of(block):
    """Each command of a `console` block, and what it is shown to print."""
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text)


def run_command(command, expected):
    """All that it printed, once that and its status agree with the page."""
    done = subprocess.run(
        ["bash", "-c", command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=active_environment(),
        timeout=240,
    )
    pattern = re.escape(expected).replace(re.escape("...\n"), ".*").replace(re.escape("..."), ".*")
    assert re.fullmatch(pattern, done.stdout, re.DOTALL), f"$ {command}\n{done.stdout}"
    shows_an_error = bool(re.search(r'error:|"error"|::error', expected))
    assert (done.returncode != 0) == shows_an_error, f"$ {command}\n{done.stdout}"
    return done.stdout

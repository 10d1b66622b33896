"""Follow a `dcompile run`, or another process, while it lives."""

import contextlib
import os
import subprocess
import uuid

import psutil

from tests.support.folder import DCOMPILE, PATIENCE, wait_for


def is_alive(pid):
    """An orphan keeps its id until it is reaped, but loses its command line as it exits."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).cmdline())
    return False


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] if process.environ().get("TEST_RUN") == mark else []
    return found


class LiveRun:
    """Its processes are known by a variable that they all inherit."""

    def __init__(self, folder, *words, **env):
        self.mark = uuid.uuid4().hex
        self.log = folder / f"run-{self.mark}.log"
        with self.log.open("w") as log:
            env = {**os.environ, "TEST_RUN": self.mark, **env}
            self.process = subprocess.Popen(
                [*DCOMPILE, "run", *words], stdout=log, stderr=log, env=env
            )

    def __enter__(self):
        return self

    def __exit__(self, *unused):
        self.process.kill()
        self.process.wait()
        print(self.output)

    @property
    def output(self):
        return self.log.read_text()

    def until(self, text, count=1):
        wait_for(lambda: self.output.count(text) >= count or self.process.poll() is not None)
        assert self.output.count(text) >= count

    def processes(self):
        return marked_processes(self.mark)

    def end(self):
        """Its status, once it is sure that nothing has outlived it."""
        status = self.process.wait(PATIENCE)
        wait_for(lambda: not self.processes(), seconds=60)
        return status

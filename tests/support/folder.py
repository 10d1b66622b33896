"""Write jobs, and run dcompile on them."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import yaml

import dcompile
from dcompile.cli import main

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
BASE = {"name": "demo", "image": "acme/train:1", "command": "python train.py"}
SAGEMAKER = {"role": "arn:aws:iam::111122223333:role/r", "output_path": "s3://acme/out"}
DCOMPILE = [sys.executable, "-m", "dcompile"]
# The seconds after which a test takes something to hang. A busy machine is several times slower.
PATIENCE = 600
# Idle threads of OpenMP and OpenBLAS spin, on cores that other ranks and other tests need.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}


class Result(NamedTuple):
    status: int
    out: str
    err: str


def active_environment(**more):
    """As after `source .venv/bin/activate`."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return {**os.environ, "PATH": path, **more}


def literally(text):
    """Escape Hydra's own syntax, as a user has to."""
    return re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", text)


def wait_for(condition, seconds=PATIENCE / 2, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


class Folder:
    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def write(self, files):
        for name, text in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            data = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            (self / name).write_bytes(data)

    def job(self, text="", file="job.yaml", **keys):
        """Write YAML text or keywords, and after them the required keys that they lack."""
        if keys:
            (self / file).parent.mkdir(parents=True, exist_ok=True)
            (self / file).write_text(yaml.safe_dump({**BASE, **keys}, sort_keys=False), "utf-8")
            return file
        text = textwrap.dedent(text).strip("\n") + "\n"
        lacking = [f"{k}: {v}\n" for k, v in BASE.items() if not re.search(f"(?m)^{k}:", text)]
        self.write({file: text + "".join(lacking)})
        return file

    def files(self, target, *overrides):
        return dcompile.compile("job.yaml", target, overrides).files

    def documents(self, target, *overrides):
        return list(yaml.safe_load_all(next(iter(self.files(target, *overrides).values()))))

    def document(self, target, *overrides):
        return self.documents(target, *overrides)[0]

    def check(self, target=None, *overrides):
        return dcompile.check("job.yaml", target, overrides)

    def rules(self, target=None, *overrides):
        return [diagnostic.rule for diagnostic in self.check(target, *overrides)]

    def only(self, target=None, *overrides):
        [diagnostic] = self.check(target, *overrides)
        return diagnostic

    def cli(self, *words):
        """In this process."""
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main(words)
            except SystemExit as stop:
                status = stop.code
        return Result(status, out.getvalue(), err.getvalue())

    def spawn(self, *words, timeout=PATIENCE, **env):
        """As a process of its own."""
        done = subprocess.run(
            [*DCOMPILE, *words],
            capture_output=True,
            text=True,
            timeout=timeout,
            env={**os.environ, **env},
        )
        return Result(done.returncode, done.stdout, done.stderr)

    def reports(self):
        """What the programs of tests/programs left here, by rank. The files are removed."""
        paths = list(self.path.glob("report-*.json"))
        found = [json.loads(path.read_text()) for path in paths]
        for path in paths:
            path.unlink()
        return sorted(found, key=lambda r: int(r["env"].get("RANK", r["env"].get("NODE_RANK", 0))))


def copy_of_the_checkout(path):
    """A git repository of the files as they are now, committed or not."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(None, subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")):
        if os.path.lexists(ROOT / name):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, path / name, follow_symlinks=False)
    commit_all(path)
    return path


def commit_all(path):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Add everything"]):
        subprocess.run(["git", *words], cwd=path, check=True)

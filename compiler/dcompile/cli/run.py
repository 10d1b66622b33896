"""Run a job on this machine, in the active Python environment.

Every node starts here, each with its own GPUs. A job that is too large is shrunk to fit. The exit
status is that of the process that failed first, or 124 after a timeout.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from dcompile import rules
from dcompile.cli import options
from dcompile.cli.output import report
from dcompile.config.load import load
from dcompile.diagnostics import has_errors
from dcompile.problems import counted
from dcompile.runner.fit import fit, shape
from dcompile.runner.hardware import detect
from dcompile.runner.local import Local
from dcompile.runner.output import say
from dcompile.runner.run import Run
from dcompile.runner.supervisor import Supervisor

EXAMPLE = "dcompile run job.yaml nodes=2 args.epochs=1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--exact", action="store_true", help="refuse a job that is too large, and do not shrink it"
    )
    options.add_job_arguments(parser, "JOB", "the job file")


def run(args: argparse.Namespace) -> int:
    path, overrides = options.one_job(args.words)
    compiler = options.compiler_for(args)
    loaded = load(compiler.workspace, path, tuple(overrides))
    job = loaded.job and (loaded.job.local or loaded.job)
    problems = list(rules.check_job(loaded.job)) if loaded.job else []
    if job:
        compiler.plan(job, Local(), loaded, problems)
    diagnostics = compiler.diagnose(loaded, problems)
    report(diagnostics)
    if not job or has_errors(diagnostics):
        return 1
    if job.framework in ("pytorch", "deepspeed") and not find_spec("torch"):
        say(f"a local run needs torch; install it with: {sys.executable} -m pip install torch")
        return 1
    hardware = detect()
    fitted = fit(job, hardware)
    has = (
        f"this machine has {counted(len(hardware.gpus), 'GPU')} and {counted(hardware.cpus, 'CPU')}"
    )
    if fitted.shrunk and args.exact:
        say(f"{shape(job)} does not fit: {has}; without --exact it runs as {shape(fitted.job)}")
        return 1
    changed = fitted.shrunk or job.resources.gpus > fitted.job.resources.gpus
    say(
        f"running {job.name} as {shape(fitted.job)}"
        + (f" in place of {shape(job)}: {has}" if changed else "")
    )
    with (
        tempfile.TemporaryDirectory(prefix="dcompile-") as folder,
        Supervisor(Path(folder)) as supervisor,
    ):
        return Run(
            fitted,
            hardware,
            lambda job, local: compiler.plan(job, local, loaded, []) or sys.exit(1),
            supervisor,
        ).run()

import json
import os
import pty
import subprocess

import pytest

from tests.support.folder import DCOMPILE

TOKEN = "hf_" + "a1B2" * 9


def test_a_diagnostic_shows_every_line_that_fed_it(folder):
    folder.write({"size/a.yaml": "# @package _global_\nresources:\n  gpu: ${params.gpus}\n"})
    folder.job("defaults: [size: a]\nparams: {gpus: 1}\nnproc_per_node: 16")
    assert folder.cli("job.yaml", "--target", "k8s", "params.gpus=8") == (1, "", """\
job.yaml:3:17: error: more processes than GPUs: 16 processes and 8 GPUs on each node [too-many-processes]
  3 | nproc_per_node: 16
    |                 ^^
  size/a.yaml:3:8: note: resources.gpu is set here
  3 |   gpu: ${params.gpus}
    |        --------------
  command line: note: resources.gpu takes its value from here
    | params.gpus=8
    |             -
  hint: leave nproc_per_node out for one process on each GPU
""")  # fmt: skip


def test_all_faults_come_in_one_pass_without_echoes(folder):
    job = "comand: x\nname: demo\nimage: ???\nnodes: 0\nspot: 1\nspot: 0\nresources: {gpu: 'H100:3'}\nlabels: {A: b}\nenv: {RANK: '${x}'}"
    folder.write({"job.yaml": job})
    assert [(d.line, d.rule) for d in folder.check("vertex")] == [
        (1, "unknown-key"),
        (3, "missing-value"),
        (4, "invalid-value"),
        (6, "duplicate-key"),
        (7, "gpu-count"),
        (8, "label"),
        (9, "unknown-reference"),
    ]


def test_json(folder):
    folder.job("resources:\n  memory: 16")
    result = folder.cli("check", "job.yaml", "--output-format", "json")
    [found] = json.loads(result.out)
    assert list(found) == ["rule", "severity", "message", "hint", "file", "line", "column", "key"]
    assert (result.status, found["line"], found["column"], found["key"]) == (
        1,
        2,
        11,
        "resources.memory",
    )


def test_strict_and_ignore(folder):
    folder.job("spot: true")
    words = ("job.yaml", "--target", "k8s")
    assert folder.cli(*words).status == 0
    assert folder.cli(*words, "--strict")[:2] == (1, "")
    assert folder.cli(*words, "--strict", "ignore=[spot-ignored]")[::2] == (0, "")
    folder.write({"dcompile.yaml": "ignore: [spot-ignored]"})
    assert folder.rules("k8s") == []
    assert sorted(folder.rules("k8s", "nodes=0", "ignore=[invalid-value]")) == [
        "invalid-value",
        "unknown-rule",
    ]


@pytest.mark.parametrize(
    ("job", "secret"),
    [
        (f"env: {{A: {TOKEN}, RANK: 1}}", TOKEN),
        (f"env: {{A: {TOKEN}", TOKEN),
        (f"nodes: {TOKEN}", TOKEN),
        ("env:\n  DB_PASSWORD: *hunter2hunter2", "hunter2"),
        ("env:\n  DB_PASSWORD: 'correct horse battery", "battery"),
        ("command: torchrun a.py --password hunter2hunter2", "hunter2"),
        ("env: [{name: WANDB_API_KEY, value: hunter2hunter2}]", "hunter2"),
        (f"env: {{B: {'x' * 200}, A: {TOKEN}}}", TOKEN[-20:]),
        ("params: {p: correct-horse}\nenv: {DB_PASSWORD: '${params.p}'}", "correct-horse"),
    ],
)
@pytest.mark.parametrize("command", ["check", "explain"])
def test_credentials_are_never_printed(folder, job, secret, command):
    folder.job(job)
    result = folder.cli(command, "job.yaml", "--target", "k8s")
    assert "*****" in result.err
    assert secret not in result.out + result.err


@pytest.mark.parametrize(
    ("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_follows_the_terminal(folder, env, coloured):
    folder.job("nodes: 0")
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    subprocess.run([*DCOMPILE, "check", "job.yaml"], stderr=theirs, env=env)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    assert "\x1b" not in folder.spawn("check", "job.yaml", TERM="xterm").err

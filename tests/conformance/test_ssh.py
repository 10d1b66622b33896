"""The hostfile target on hosts with real sshds."""

import re
import shutil

import pytest

from tests.support.components import need_module, need_program
from tests.support.folder import PROGRAMS, ROOT
from tests.support.hosts import run_on_hosts

# The job starts from a host that takes no part in it, so every rank is behind ssh.
HOSTS = ["login", "gpu01", "gpu02"]
# An idle host runs its sshd alone.
AWAIT_IDLE_HOSTS = """
busy() { for host in gpu01 gpu02; do ip netns pids $host | grep -vxFf /run/sshd-$host.pid; done; }
for _ in {1..300}; do [ -n "$(busy)" ] || exit 0; sleep 0.2; done
for pid in $(busy); do tr '\\0' ' ' </proc/$pid/cmdline; echo; done >&2
exit 1
"""


def compiled(folder, *overrides):
    """The folder that holds the hostfile and launch.sh."""
    result = folder.cli("job.yaml", "--target", "hostfile", "-o", "out", *overrides)
    assert result.status == 0, result.err
    [output] = (folder / "out/hostfile").iterdir()
    return output.relative_to(folder.path)


def run(folder, script):
    result = run_on_hosts(folder, HOSTS, script)
    assert result.status == 0, result.out + result.err
    return result.out


def accuracy(out):
    [found] = re.findall(r"held-out accuracy: (\S+)", out)
    return float(found)


@pytest.fixture
def zero(folder):
    """The DeepSpeed example, in the working folder."""
    need_module("deepspeed", "pip install --editable '.[dev]'")
    ignore = shutil.ignore_patterns("checkpoints")
    shutil.copytree(ROOT / "examples/deepspeed", folder.path, ignore=ignore, dirs_exist_ok=True)
    return folder


def test_zero_trains_across_two_hosts_stops_together_and_resumes(zero):
    launch = compiled(zero, "args.epochs=100000") / "launch.sh"
    # The hosts must get the config from launch.sh.
    config = (zero / "ds_config.json").rename(zero / "aside")
    run(
        zero,
        f"""
        {launch} >log &
        until grep -q 'epoch 3:' log; do kill -0 $! || exit; sleep 0.1; done
        kill -TERM $!
        {AWAIT_IDLE_HOSTS}
        """,
    )
    log = (zero / "log").read_text()
    assert "training with 2 processes at ZeRO stage 2" in log
    [done] = re.findall(r"stopped after epoch (\d+)", log)
    config.rename(zero / "ds_config.json")
    out = run(zero, f"{compiled(zero, f'args.epochs={int(done) + 3}')}/launch.sh")
    assert f"resumed after epoch {done}\n" in out
    assert out.count(": loss") == 3
    assert accuracy(out) > 0.9


def test_deepspeeds_own_launcher_starts_on_both_hosts(zero):
    need_program("pdsh", "apt-get install pdsh")
    out = run(zero, f"deepspeed --hostfile {compiled(zero)}/hostfile {PROGRAMS}/all_reduce.py")
    assert [(r["total"], r["env"]["CROSS_RANK"]) for r in zero.reports()] == [(3, "0"), (3, "1")]
    assert re.search(r"(?m)^gpu02: .* exits successfully", out)


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_killing_launch_sh_leaves_nothing_on_the_hosts(folder, signal):
    folder.job(hosts="gpu[01-02]", command="sleep 600 & touch up-$(hostname); wait")
    run(
        folder,
        f"""
        {compiled(folder)}/launch.sh &
        until [ -e up-gpu01 -a -e up-gpu02 ]; do kill -0 $! || exit; sleep 0.1; done
        kill -{signal} $!
        {AWAIT_IDLE_HOSTS}
        """,
    )


def test_a_secret_comes_from_the_callers_environment(folder, monkeypatch):
    secret = 'it\'s "$HOME" `id` \\ é\nsecond line '
    monkeypatch.setenv("HF_TOKEN", secret)
    monkeypatch.setenv("NOT_NAMED", "stays here")
    command = ["python", str(PROGRAMS / "report.py")]
    folder.job(hosts="gpu[01-02]", command=command, secrets={"HF_TOKEN": "hf"})
    run(folder, f"{compiled(folder)}/launch.sh")
    found = [(r["env"]["HF_TOKEN"], r["env"].get("NOT_NAMED")) for r in folder.reports()]
    assert found == [(secret, None)] * 2

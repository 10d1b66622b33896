"""Test hosts in Linux namespaces. They reach each other and nothing else.

Each has its own network, host name and sshd. They share the files, as if over NFS, and one PID
namespace, whose end takes every process with it.
"""

import contextlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.components import need_program, search_path
from tests.support.folder import NO_SPINNING, PATIENCE, Result

_SUBNET = "10.77.0"
_NETWORK = """
set -eu
mount -t tmpfs tmpfs /run
mkdir /run/sshd
mount --bind "$HOME/hosts" /etc/hosts
mount --bind "$HOME/passwd" /etc/passwd
ip link add switch type bridge
ip link set switch up

add_host() {
  ip netns add "$1"
  ip link add "port$2" type veth peer name eth0 netns "$1"
  ip link set "port$2" master switch up
  ip -n "$1" address add "$3/24" dev eth0
  ip -n "$1" link set eth0 up
  ip -n "$1" link set lo up
}

on() {
  ip netns exec "$1" unshare --uts bash -c 'hostname "$1" && exec bash -c "$2"' - "$1" "$2"
}

await_sshd() {
  until [ -s "/run/sshd-$1.pid" ]; do sleep 0.05; done
}
"""


def isolated(argv):
    """The same command, in the same process, with a network of its own that has only loopback."""
    unshare = [need_program("unshare", "apt-get install util-linux"), "--map-root-user", "--net"]
    ip = need_program("ip", "apt-get install iproute2")
    _need_namespaces(unshare)
    return [*unshare, "sh", "-c", '"$0" link set lo up && exec "$@"', ip, *map(str, argv)]


def run_on_hosts(folder, names, script, timeout=PATIENCE, daemons=()):
    """Run a bash script on the first of the hosts, in `folder`.

    Each of `daemons` is a shell line that is started in the background on every host. In the
    script, `ip netns pids HOST` lists the processes of a host.
    """
    with started_on_hosts(folder, names, script, daemons) as process:
        return _finish(process, timeout)


@contextlib.contextmanager
def started_on_hosts(folder, names, script, daemons=()):
    """The process that holds the hosts. They end with it."""
    unshare = _unshare()
    with tempfile.TemporaryDirectory(prefix="hosts-") as name:
        home = Path(name)
        _write_system_files(home, names)
        _write_ssh_files(home)
        with subprocess.Popen(
            [*unshare, "bash", "-c", _boot_script(names, script, daemons)],
            cwd=folder / ".",
            env={**os.environ, "HOME": name, "PATH": search_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _finish(process, timeout):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        pytest.fail(f"still running after {timeout} s:\n" + "\n".join(process.communicate()))
    return Result(process.returncode, out, err)


def _unshare():
    if os.geteuid() != 0:
        pytest.skip("sshd on the test hosts needs root")
    need_program("ip", "apt-get install iproute2")
    argv = [need_program("setpriv", "apt-get install util-linux"), "--pdeathsig=KILL", "unshare"]
    argv += ["--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    _need_namespaces(argv)
    return argv


def _need_namespaces(unshare):
    done = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"this machine allows no namespaces: {done.stderr.strip()}")


def _boot_script(names, script, daemons):
    sshd = shlex.quote(need_program("sshd", "apt-get install openssh-server"))
    sshd += ' -e -f "$HOME/sshd_config" -o "PidFile=/run/sshd-$(hostname).pid"'
    lines = [_NETWORK]
    for number, name in enumerate(names, 1):
        lines += [f"add_host {name} {number} {_SUBNET}.{number}", f"on {name} {shlex.quote(sshd)}"]
    lines += [f"await_sshd {name}" for name in names]
    lines += [f"on {name} {shlex.quote(daemon)} &" for name in names for daemon in daemons]
    # The exit keeps this shell as PID 1, where it reaps the orphans.
    return "\n".join([*lines, f"on {names[0]} {shlex.quote(script)}", "exit"])


def _write_system_files(home, names):
    hosts = [f"{_SUBNET}.{number} {name}\n" for number, name in enumerate(names, 1)]
    (home / "hosts").write_text("".join(["127.0.0.1 localhost\n", *hosts]))
    # ssh finds ~/.ssh through this file, whatever $HOME says.
    (home / "passwd").write_text(
        f"root:*:0:0::{home}:/bin/bash\nsshd:*:100:65534::/run/sshd:/usr/sbin/nologin\n"
    )


def _write_ssh_files(home):
    keygen = [need_program("ssh-keygen", "apt-get install openssh-client"), "-q", "-N", ""]
    (home / ".ssh").mkdir(mode=0o700)
    for key in ("host_key", ".ssh/id_ed25519"):
        subprocess.run([*keygen, "-t", "ed25519", "-f", home / key], check=True)
    (home / ".ssh/known_hosts").write_text("* " + (home / "host_key.pub").read_text())
    variables = " ".join(f"{name}={value}" for name, value in NO_SPINNING.items())
    (home / "sshd_config").write_text(
        f"HostKey {home}/host_key\n"
        "AuthorizedKeysFile .ssh/id_ed25519.pub\n"
        "AuthenticationMethods publickey\n"
        "KexAlgorithms curve25519-sha256\n"  # the default costs several times as much
        "StrictModes no\n"
        "LogLevel ERROR\n"
        f'SetEnv "PATH={search_path()}" CUDA_VISIBLE_DEVICES= {variables}\n'
    )

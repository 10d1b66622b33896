import signal
import subprocess

import pytest

from tests.support.folder import PROGRAMS, active_environment, wait_for
from tests.support.platforms import hostfile, run_on
from tests.support.runs import is_alive
from tests.support.vendors import parse_hostfile

SLEEP = "echo $$ >pid-$NODE_RANK.tmp && mv pid-$NODE_RANK.tmp pid-$NODE_RANK && exec sleep 300"


@pytest.mark.vendor
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [("localhost", 1)]),
        (
            "hosts: ['g[08-10]', {name: big, slots: 4}]\nnproc_per_node: 2",
            [("g08", 2), ("g09", 2), ("g10", 2), ("big", 4)],
        ),
        (
            'hosts: a, r[1-2]n[1,3]\nnodes: 3\ndescription: "x\\ny slots=2"',
            [("a", 1), ("r1n1", 1), ("r1n3", 1)],
        ),
    ],
)
def test_deepspeed_reads_the_hostfile(folder, text, expected):
    folder.job(text)
    assert parse_hostfile(folder.files("hostfile")["hostfile"], folder) == expected


@pytest.mark.processes
def test_hosts_may_differ_in_slots(folder):
    folder.job(
        command=["python", str(PROGRAMS / "all_reduce.py")], hosts=["a", {"name": "b", "slots": 2}]
    )
    reports = run_on(folder, "hostfile")
    assert [(r["total"], r["env"]["NPROC_PER_NODE"]) for r in reports] == [
        (7, "1"),
        (7, "2"),
        (7, "2"),
    ]
    assert sorted((folder / "bin/ssh.hosts").read_text().split()) == ["a", "b"]


def launch(folder, **keys):
    folder.job(**{"framework": "custom", "hosts": ["localhost", "b"], "command": SLEEP, **keys})
    [(argv, env)] = hostfile(folder, 1)
    return lambda: subprocess.Popen(
        argv, env=active_environment(**env), stderr=subprocess.PIPE, text=True
    )


def pids(folder, count):
    wait_for(lambda: all((folder / f"pid-{rank}").exists() for rank in range(count)))
    return [int((folder / f"pid-{rank}").read_text()) for rank in range(count)]


@pytest.mark.processes
def test_a_missing_hostfile_stops_the_launch(folder):
    start = launch(folder)
    (folder / "out/hostfile/demo/hostfile").unlink()
    process = start()
    assert "hostfile is missing" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


@pytest.mark.processes
def test_one_failing_host_ends_the_others(folder):
    fail = "if [ $NODE_RANK = 1 ]; then until [ -e pid-0 ]; do sleep 0.1; done; exit 7; fi; "
    process = launch(folder, command=fail + SLEEP)()
    assert "b failed with status 7" in process.communicate(timeout=60)[1]
    assert process.returncode == 7
    assert not is_alive(*pids(folder, 1))


@pytest.mark.processes
def test_timeout(folder):
    process = launch(folder, timeout="2s")()
    assert process.wait(60) == 124
    assert not any(map(is_alive, pids(folder, 2)))


@pytest.mark.processes
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_script(folder, number):
    process = launch(folder)()
    started = pids(folder, 2)
    assert wait_for(lambda: all(map(is_alive, started)))
    process.send_signal(number)
    process.wait(60)
    assert wait_for(lambda: not any(map(is_alive, started)), 20)

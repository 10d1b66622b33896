"""`--follow`, `logs` and `cancel`, on real pods."""

import re

from tests.support.cluster.submitting import (
    SUBMIT,
    Background,
    await_status,
    inventory,
    shared,
    status,
    submit,
    write_job,
)

WAITS = "print('waiting')\nuntil('go')\nprint('done')\n"
CRASHES = """
if node == 0:
    until("never")
print("about to crash")
raise ValueError("the loss is not a number")
"""
FAILS_ONCE = """
is_first = not (shared / "failed").exists()
print("first try" if is_first else "last try")
if is_first and node == 0:
    (shared / "printed").touch()
    until("never")
if is_first:
    until("printed")
    (shared / "failed").touch()
    sys.exit(3)
"""


def test_a_crash_fails_the_command_and_gives_its_cause(cluster, folder):
    write_job(folder, CRASHES)
    code, out, err = folder.spawn(*SUBMIT, "--follow")
    assert code == 1
    # The runtime reads stdout and stderr apart, so their order is not kept.
    assert "[node 1] about to crash\n" in out and "[node 1] Traceback" in out
    assert re.search("failed: node 1 .*ValueError: the loss is not a number", err), err
    assert "ValueError: the loss is not a number" in await_status(folder, "demo", "failed")
    assert folder.cli("logs", "demo", "--follow").status == 1
    assert folder.cli("cancel", "demo").status == 0
    assert inventory(cluster) == set()
    assert status(folder, "demo")["state"] == "failed"


def test_logs_go_on_through_a_restart(cluster, folder):
    write_job(folder, FAILS_ONCE, max_restarts=1)
    code, out, err = folder.cli(*SUBMIT, "--follow")
    assert code == 0, err
    zero, one = ([f"[node {n}] first try", f"[node {n}] last try"] for n in (0, 1))

    def tries(text):
        return [line for line in text.splitlines() if line.endswith(" try")]

    assert sorted(tries(out)) == zero + one
    assert sorted(tries(folder.cli("logs", "demo").out)) == zero + one
    assert tries(folder.cli("logs", "demo", "--node", "1").out) == one
    followed = folder.cli("logs", "demo", "--node", "0", "--follow")
    assert (followed.status, tries(followed.out)) == (0, zero)


def test_ctrl_c_detaches_and_says_how_to_cancel(cluster, folder):
    write_job(folder, WAITS)
    with Background(*SUBMIT, "--follow") as following:
        following.until("[node 0] waiting", "[node 1] waiting")
        following.press_ctrl_c()
        assert following.end() == 130
        assert "Traceback" not in following.err
        id_ = re.search(r"`dcompile cancel (\S+)`", following.err)[1]
    assert status(folder, id_)["state"] == "running"
    with Background("logs", id_, "--follow") as again:
        again.until("[node 0] waiting", "[node 1] waiting")
        assert folder.cli("cancel", id_).status == 0
        assert inventory(cluster) == set()
        assert again.end() == 1
        assert f"{id_} was cancelled" in again.err
    assert status(folder, id_)["state"] == "cancelled"


def test_two_submissions_share_their_code_and_are_cancelled_apart(cluster, folder):
    # The user's own objects, which have the job's name.
    cluster.must("create", "configmap", "demo")
    cluster.must("create", "service", "clusterip", "demo", "--clusterip=None")
    cluster.must("create", "secret", "generic", "demo", "--from-literal=KEY=made-up")
    before = inventory(cluster)
    write_job(folder, WAITS, secrets={"KEY": "demo"})
    first = submit(folder)
    maps = {each["metadata"]["uid"] for each in cluster.objects("configmaps")}
    code, out, err = folder.cli(*SUBMIT)
    second = out.strip()
    assert (code, second != first, "already uploaded" in err) == (0, True, True)
    assert {each["metadata"]["uid"] for each in cluster.objects("configmaps")} == maps

    assert folder.cli("cancel", first).status == 0
    left = inventory(cluster)
    assert not [name for name in left if first in name]
    assert {f"job.batch/{second}", f"service/{second}"} <= left
    assert {each["metadata"]["uid"] for each in cluster.objects("configmaps")} == maps
    (shared(folder) / "go").touch()
    code, out, err = folder.cli("logs", second, "--follow")
    assert (code, out.count("] done")) == (0, 2), err

    assert folder.cli("cancel", second).status == 0
    assert inventory(cluster) == before
    assert [status(folder, id_)["state"] for id_ in (first, second)] == ["cancelled", "succeeded"]

"""What `submit` does on hosts alone."""

import shlex

import pytest

from tests.support.folder import DCOMPILE, wait_for
from tests.support.site import left_on

AWAIT_GO = "touch up-$NODE_RANK; until [ -e go ]; do sleep 0.1; done; hostname"


def job(folder, command, hosts="gpu[01-02]", **keys):
    folder.job(framework="custom", command=command, hosts=hosts, **keys)


def await_start(folder):
    wait_for(lambda: (folder / "up-0").exists() and (folder / "up-1").exists())


@pytest.fixture
def keyless_first_host(site):
    key = site.home_of("gpu01") / ".ssh/id_ed25519"
    aside = key.rename(key.with_name("aside"))
    yield
    aside.rename(key)


def submit_and_hang_up(site):
    """Submit from a session of its own, and then kill every process of that session."""
    submit = shlex.join([*DCOMPILE, "submit", "job.yaml", "--target", "hostfile"])
    return site.run("setsid", "--wait", "bash", "-c", f"{submit}; kill -KILL 0").out.strip()


def test_the_first_host_runs_the_job_and_this_machine_nothing(site, folder):
    job(folder, f"grep SigIgn /proc/self/status >ignored-$NODE_RANK; {AWAIT_GO}")
    id_ = submit_and_hang_up(site)
    await_start(folder)
    assert (folder / "ignored-0").read_text() == (folder / "ignored-1").read_text()
    assert [line for line in site.commands_on("login") if id_ in line] == []
    assert [line for line in site.commands_on("gpu01") if id_ in line] != []
    (folder / "go").touch()
    assert site.ended(id_) == ("succeeded", None)
    assert site.dcompile("logs", id_).out == "[node 0] gpu01\n[node 1] gpu02\n"


def test_this_machine_runs_a_job_whose_first_host_cannot_reach_the_others(
    site, folder, keyless_first_host
):
    job(folder, AWAIT_GO)
    id_ = submit_and_hang_up(site)
    await_start(folder)
    assert site.status(id_) == ("running", None)
    assert [line for line in site.commands_on("login") if id_ in line] != []
    site.cancel(id_)
    assert [line for line in site.commands_on("login") if id_ in line] == []
    assert (left_on(site), site.commands_on("gpu01"), site.commands_on("gpu02")) == ([], [], [])


def test_a_single_host_needs_no_key_to_itself(site, folder, keyless_first_host):
    job(folder, "hostname; exec sleep 600", hosts="gpu01", timeout="6s")
    id_ = site.submit("hostfile")
    assert (site.home_of("gpu01") / ".dcompile/jobs" / id_).is_dir()
    assert site.ended(id_) == ("failed", "the job passed its timeout")
    assert site.dcompile("logs", id_, "--node", "0").out.startswith("[node 0] gpu01\n")


def test_cancel_lets_the_job_save_and_ends_what_it_left_but_no_other_process(site, folder):
    command = """
    setsid bash -c 'trap "" TERM; env -i sleep 601 & exec sleep 602' >/dev/null 2>&1 &
    trap 'sleep 0.5; touch saved-$NODE_RANK; exit' TERM
    touch up-$NODE_RANK; sleep 600 & wait
    """
    job(folder, command)
    id_ = site.submit("hostfile")
    await_start(folder)
    other = site.must(f"ssh gpu02 'OTHER={id_} sleep 603 >/dev/null 2>&1 & echo $!'").strip()
    site.cancel(id_)
    assert sorted(path.name for path in folder.path.glob("saved-*")) == ["saved-0", "saved-1"]
    assert (site.commands_on("gpu01"), site.commands_on("gpu02")) == ([], ["sleep 603"])
    site.must(f"kill {other}")


def test_a_killed_supervisor_fails_the_job_whoever_has_its_pid_now(site, folder):
    job(folder, AWAIT_GO)
    id_ = site.submit("hostfile")
    await_start(folder)
    started = site.home_of("gpu01") / ".dcompile/jobs" / id_ / "started"
    boot, pid = str(started.readlink()).split()
    site.must(f"kill -KILL -- -{pid}")
    other = site.must("ssh gpu01 'sleep 603 >/dev/null 2>&1 & echo $!'").strip()
    started.unlink()
    started.symlink_to(f"{boot} {other}")
    started.with_name("launcher").write_text(other)
    assert site.status(id_) == ("failed", "launch.sh was killed on gpu01")
    site.cancel(id_)
    assert (site.commands_on("gpu01"), site.commands_on("gpu02")) == (["sleep 603"], [])
    site.must(f"kill {other}")

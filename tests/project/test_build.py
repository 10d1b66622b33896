import os
import pty
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cli.test_commands import written
from tests.support.folder import DCOMPILE


@pytest.fixture
def project(folder):
    folder.write(
        {
            "dcompile.yaml": "targets: [vertex, hostfile]",
            "conf/size/s.yaml": "# @package _global_\nargs: {n: 1}",
        }
    )
    for name in "ab":
        folder.job(f"defaults: [size: s]\nname: {name}", file=f"jobs/{name}.yaml")
    assert folder.cli("build").status == 0
    return folder


def stamps(path):
    return {
        file: (file.stat().st_ino, file.stat().st_mtime_ns)
        for file in path.rglob("*")
        if file.is_file()
    }


def test_only_changed_files_are_touched(project):
    before = stamps(project / "rendered")
    project.job("defaults: [size: s]\nname: a\ndescription: new", file="jobs/a.yaml")
    assert project.cli("build").status == 0
    touched = {
        str(file.relative_to(project / "rendered"))
        for file, _ in stamps(project / "rendered").items() - before.items()
    }
    assert touched == {"vertex/a/config.yaml", "hostfile/a/launch.sh"}


def test_one_invalid_job_and_nothing_is_written(project):
    before = stamps(project / "rendered")
    project.job("name: a\nnodes: 1", file="jobs/a.yaml")
    project.write({"jobs/b.yaml": "name: b\ncomand: x"})
    assert project.cli("build").status == 1
    assert stamps(project / "rendered") == before


def test_check_shows_changed_missing_and_left_over_files_and_writes_nothing(project):
    assert project.cli("build", "--check")[:2] == (0, "")
    project.write({"conf/size/s.yaml": "# @package _global_\nargs: {n: 2}"})
    project.job("name: c", file="jobs/b.yaml")
    before = stamps(project / "rendered")
    status, out, _ = project.cli("build", "--check")
    assert (status, stamps(project / "rendered")) == (1, before)
    for line in (
        "changed: rendered/vertex/a/config.yaml",
        "missing: rendered/vertex/c/request.json",
        "left over: rendered/hostfile/b/hostfile",
    ):
        assert line in out.splitlines()
    assert [line[0] for line in out.splitlines() if line.endswith(("--n 1", "--n 2"))][:2] == [
        "-",
        "+",
    ]
    assert (project.cli("build").status, project.cli("build", "--check").status) == (0, 0)
    assert not (project / "rendered/vertex/b").exists()


def test_a_script_that_lost_its_mode_is_drift(project):
    (project / "rendered/hostfile/a/launch.sh").chmod(0o644)
    assert "must be executable" in project.cli("build", "--check").out


def test_it_removes_only_what_it_wrote(project):
    copy = (project / "rendered/vertex/a/config.yaml").read_bytes()
    theirs = {
        "rendered/kustomization.yaml": b"x",
        "rendered/vertex/b/notes.md": b"x",
        "rendered/vertex/copy/config.yaml": copy,
    }
    theirs |= {"rendered/vertex/b/config.yaml": b"mine", "rendered/vertex/b/request.json": b"{}"}
    theirs |= {"rendered/hostfile/b/hostfile": b"taken over", "outside/config.yaml": copy}
    project.write(theirs)
    (project / "rendered/vertex/link").symlink_to("../../outside")
    with (project / "rendered/.dcompile-files").open("a") as index:
        index.write(
            f"../outside/config.yaml\nvertex/link/config.yaml\n{project / 'outside/config.yaml'}\nvertex/../../outside/config.yaml\n"
        )
    (project / "jobs/b.yaml").unlink()
    assert project.cli("build").status == 0
    assert {name: (project / name).read_bytes() for name in theirs} == theirs
    assert os.listdir("rendered/hostfile/b") == ["hostfile"]


@pytest.mark.parametrize("obstacle", ["file", "linked file", "linked folder"])
def test_it_writes_neither_over_another_file_nor_through_a_link(project, obstacle):
    project.write({"outside/config.yaml": "mine", "rendered/vertex/c/config.yaml": "mine"})
    if obstacle == "linked file":
        os.remove("rendered/vertex/c/config.yaml")
        os.symlink("../../../outside/config.yaml", "rendered/vertex/c/config.yaml")
    if obstacle == "linked folder":
        shutil.rmtree("rendered/vertex/c")
        os.symlink("../../outside", "rendered/vertex/c")
    project.job("name: c", file="jobs/c.yaml")
    before = stamps(project.path)
    result = project.cli("build")
    assert (result.status, "rendered/vertex/c" in result.err, stamps(project.path)) == (
        1,
        True,
        before,
    )


KILLED_AT = """
import os, sys
from dcompile.cli import main
left, replace = int(sys.argv[1]), os.replace
def dying(*paths):
    global left
    left -= 1
    os.kill(os.getpid(), 9) if left < 0 else replace(*paths)
os.replace = dying
main(["build"])
"""


@pytest.mark.parametrize("writes", [0, 1, 3, 5])
def test_after_a_kill_the_next_build_repairs_the_folder(project, writes):
    clean = written(project / "rendered")
    project.job("defaults: [size: s]\nname: c", file="jobs/b.yaml")
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AT, str(writes)]).returncode == -signal.SIGKILL
    )
    project.job("defaults: [size: s]\nname: b", file="jobs/b.yaml")
    assert project.cli("build").status == 0
    assert written(project / "rendered") == clean
    assert not (project / "rendered/vertex/c").exists()


def test_a_full_disk_leaves_no_file_half_written(project):
    before = written(project / "rendered")
    project.write({"conf/size/s.yaml": "# @package _global_\nargs: {n: 2}"})
    done = subprocess.run(
        [*DCOMPILE, "build"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)),
    )
    assert (done.returncode, "launch.sh: File too large" in done.stderr) == (1, True)
    during = written(project / "rendered")
    assert project.cli("build").status == 0
    after = written(project / "rendered")
    assert all(text in (before[name], after[name]) for name, text in during.items())


@pytest.mark.slow
def test_the_bytes_depend_on_nothing_but_the_project(project, monkeypatch):
    """The sweep is large enough to be shared out among the cores."""
    project.write({"src/train.py": ""})
    project.job(
        file="jobs/s/many.yaml",
        name="many",
        code="../../src",
        targets=["azureml"],
        sweep={"args.n": list(range(1600))},
    )
    shutil.copytree(
        project.path, project / "../else where", ignore=shutil.ignore_patterns("rendered")
    )
    assert project.spawn("build", PYTHONHASHSEED="1").status == 0
    monkeypatch.chdir(project / "../else where/jobs/s")
    one_core = {min(os.sched_getaffinity(0))}
    env = {**os.environ, "PYTHONHASHSEED": "2", "LC_ALL": "C"}
    subprocess.run(
        [*DCOMPILE, "build"],
        check=True,
        env=env,
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert written(project / "../else where/rendered") == written(project / "rendered")
    assert len(os.listdir(project / "rendered/azureml")) == 1600


def test_progress_shows_on_a_terminal_only(project):
    ours, theirs = pty.openpty()
    subprocess.run(
        [*DCOMPILE, "build"], stderr=theirs, env={**os.environ, "TERM": "xterm"}, check=True
    )
    assert b"2/2" in os.read(ours, 65536)
    assert (
        project.spawn("build").err
        == "built 2 jobs into rendered: 0 written, 0 removed, 8 unchanged\n"
    )


def test_a_job_needs_targets_unless_it_declines_them(project):
    project.write({"dcompile.yaml": ""})
    assert "has no targets" in project.cli("build").err
    project.write({"conf/size/s.yaml": "# @package _global_\ntargets: []"})
    assert project.cli("build", "--allow-empty").status == 0
    assert os.listdir("rendered") == [".dcompile-files"]


def test_a_mistake_does_not_turn_a_built_job_into_a_base(project):
    project.job("defaults: [a, _self_]\nname: b\nparams: {x: 1}", file="jobs/b.yaml")
    project.job("name: a\nargs: ['${params.x}']", file="jobs/a.yaml")
    assert (project.cli("check", "jobs/a.yaml").status, project.cli("build").status) == (1, 1)
    assert (project / "rendered/vertex/a/config.yaml").exists()


def test_a_project_without_jobs_warns(project):
    os.rename("jobs", "job")
    assert "[no-jobs]" in project.cli("build", "--strict").err
    assert (project / "rendered/vertex/a/config.yaml").exists()
    project.write({"dcompile.yaml": "targets: [k8s]\njobs: [job/*.yaml]\nconfig_dirs: [conf, job]"})
    assert "built 2 jobs" in project.cli("build").err


def test_groups_and_bases_among_the_jobs_are_not_jobs(project):
    parts = {
        "jobs/size/x.yaml": "# @package _global_\nnodes: 1",
        "jobs/resources/r.yaml": "cpu: 1",
        "jobs/base.yaml": "name: ???\ncommand: ls",
    }
    project.write({**parts, "jobs/kustomization.yaml": "apiVersion: v1\nkind: Kustomization"})
    assert "base.yaml:1:7: error" in project.cli("build").err
    project.job("defaults: [base, _self_]\nname: c", file="jobs/c.yaml")
    assert "built 3 jobs" in project.cli("build").err

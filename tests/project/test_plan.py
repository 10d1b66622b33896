"""`dcompile plan`, and what `build` says of a change that cannot be applied in place."""

import json
import re
import shutil

import pytest

from dcompile.cli import plan as plan_command
from tests.support.folder import commit_all

T4 = {"resources": {"gpu": "T4:2"}, "timeout": "90m", "nodes": 2}


def commit(folder):
    assert folder.cli("build").status == 0
    commit_all(folder.path)


def plan(folder, *words):
    status, out, err = folder.cli("plan", "--output-format", "json", *words)
    assert status == 0, err
    return json.loads(out)


def actions(folder, *words):
    return [(each["name"], each["action"], each["applies"]) for each in plan(folder, *words)]


@pytest.fixture
def project(folder):
    folder.write({"dcompile.yaml": "targets: [k8s]"})
    for name in "abc":
        folder.job(file=f"jobs/{name}.yaml", name=name, args={"lr": 1})
    commit(folder)
    return folder


def test_it_lists_what_starts_changes_and_is_removed(project):
    assert plan(project) == []
    assert project.cli("plan").out == "Nothing changes against HEAD.\n"
    project.job(file="jobs/a.yaml", name="a", args={"lr": 2})
    project.job(file="jobs/d.yaml", name="d")
    (project / "jobs/b.yaml").unlink()
    expected = [("a", "change", False), ("b", "remove", True), ("d", "start", True)]
    assert actions(project) == expected
    out = project.cli("plan").out
    assert "a Job's spec.template cannot change" in out
    assert "1 removal may end a running job" in out
    assert project.cli("plan", "--strict").status == 1
    commit(project)
    assert (actions(project), actions(project, "--base", "HEAD~")) == ([], expected)


def test_it_writes_nothing(project):
    project.job(file="jobs/d.yaml", name="d")
    plan(project)
    assert not (project / "rendered/k8s/d").exists()


def test_the_amounts_are_those_of_one_attempt(project):
    rates = "vertex: [{name: n1-standard-8, gpu: 'T4:2', usd_per_hour: 3}]"
    project.write({"dcompile.yaml": "targets: [k8s]\nmachines: m.yaml", "m.yaml": rates})
    own = {"targets": ["vertex"], "vertex": {"machine_type": "n1-standard-8"}}
    project.job(file="jobs/d.yaml", name="d", max_restarts=5, **own, **T4)
    project.job(file="jobs/e.yaml", name="e", resources={"gpu": 8})
    start = {"action": "start", "applies": True}
    assert plan(project) == [
        {"name": "e", "target": "k8s", **start, "gpus": 8, "gpu_hours": None, "usd": None},
        {"name": "d", "target": "vertex", **start, "gpus": 4, "gpu_hours": 6, "usd": 9},
    ]
    out = project.cli("plan").out
    assert "GPUs 12; GPU-hours 6, and unknown for 1 more job; cost $9.00, and unknown" in out
    assert "the project's own rates" in out


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_each_format_says_what_the_prices_are(project, form):
    project.job(file="jobs/d.yaml", name="d", targets=["vertex"], **T4)
    _, out, err = project.cli("plan", "--output-format", form)
    assert re.search(r"list prices of plain machines, of 20\d\d-", out + err)


@pytest.mark.parametrize(
    ("keys", "applies"),
    [
        ({"timeout": "2h"}, True),
        ({"image": "acme/train:2"}, False),
        ({"labels": {"team": "a"}}, False),
        ({"k8s": {"patch": {"metadata": {"annotations": {"a": "b"}}}}}, True),
    ],
)
def test_build_says_when_a_change_cannot_be_applied_in_place(project, keys, applies):
    project.job(file="jobs/a.yaml", name="a", args={"lr": 1}, **keys)
    assert actions(project) == [("a", "change", applies)]
    status, _, err = project.cli("build", "--strict")
    assert (status, "k8s.hash_suffix" in err) == (0, not applies)


def test_an_operator_that_ignores_a_change_is_named(project):
    project.job(file="jobs/a.yaml", name="a", nodes=2, k8s={"kind": "pytorchjob"})
    assert actions(project) == [("a", "start", True), ("a", "remove", True)]
    commit(project)
    project.job(file="jobs/a.yaml", name="a", nodes=3, k8s={"kind": "pytorchjob"})
    assert actions(project) == [("a", "change", False)]
    assert "will ignore" in project.cli("plan").out


def test_with_a_hash_a_changed_job_is_a_new_one(project):
    project.job(file="jobs/a.yaml", name="a", args={"lr": 1}, k8s={"hash_suffix": True})
    commit(project)
    project.job(file="jobs/a.yaml", name="a", args={"lr": 2}, k8s={"hash_suffix": True})
    assert actions(project) == [("a", "start", True), ("a", "remove", True)]
    assert "warning" not in project.cli("build").err


def test_moving_a_file_or_changing_the_layout_changes_no_job(project):
    (project / "jobs/prod").mkdir()
    (project / "jobs/a.yaml").rename(project / "jobs/prod/a.yaml")
    assert plan(project) == []
    project.write({"dcompile.yaml": "targets: [k8s]\nlayout: folders"})
    assert plan(project) == []


@pytest.mark.parametrize(("lr", "applies"), [(1, None), (2, False)])
def test_a_job_that_moves_to_another_folder_is_still_the_same_object(project, lr, applies):
    project.write({"dcompile.yaml": "targets: [k8s]\nlayout: folders"})
    project.job(file="jobs/dev/d.yaml", name="d", args={"lr": 1})
    commit(project)
    (project / "jobs/dev/d.yaml").unlink()
    project.job(file="jobs/prod/d.yaml", name="d", args={"lr": lr})
    assert actions(project) == [("d", "change", applies)]
    assert "it was dev/d" in project.cli("plan").out
    assert ("will refuse" in project.cli("build").err) == (applies is False)


def test_it_says_when_the_revision_has_no_output_folder(project):
    project.write({"dcompile.yaml": "targets: [k8s]\noutput: out"})
    assert "HEAD has nothing in out" in project.cli("plan").err


def test_markdown_fits_a_comment_and_keeps_what_needs_attention(project, monkeypatch):
    monkeypatch.setattr(plan_command, "_LONGEST_TABLE", 1000)
    project.job(file="jobs/b0.yaml", name="b0", sweep={"args.lr": list(range(40))})
    project.job(file="jobs/c.yaml", name="c", args={"lr": 2})
    out = project.cli("plan", "--output-format", "markdown").out
    assert len(out) < 2000
    assert "| change | k8s | c |" in out
    assert re.search(r"\d+ more are left out", out)


def test_a_folders_name_stays_text_in_markdown(project):
    project.write({"dcompile.yaml": "targets: [k8s]\nlayout: folders"})
    project.job(file="jobs/x|<b>@all/d.yaml", name="d")
    assert r"| x\|\<b\>" in project.cli("plan", "--output-format", "markdown").out


def test_an_invalid_job_or_revision_is_an_error(project):
    for base in ("nowhere", "--all"):
        status, _, err = project.cli("plan", f"--base={base}")
        assert (status, "git has no revision" in err) == (2, True)
    project.job(file="jobs/a.yaml", nodes=0)
    assert project.cli("plan")[:2] == (1, "")


def test_it_needs_a_repository(project):
    shutil.rmtree(project / ".git")
    status, _, err = project.cli("plan")
    assert (status, "not a git repository" in err) == (2, True)


def test_a_project_in_a_sub_folder(folder):
    folder.write({"ml/dcompile.yaml": "targets: [k8s]"})
    folder.job(file="ml/jobs/a.yaml", name="a")
    commit_all(folder.path)
    assert actions(folder, "-C", "ml") == [("a", "start", True)]
    assert folder.cli("check", "-C", "ml", "jobs/a.yaml").status == 0
    assert folder.cli("build", "-C", "ml", "jobs/a.yaml").status == 0
    commit_all(folder.path)
    assert actions(folder, "-C", "ml/jobs") == []
    assert folder.cli("build", "-C", "nowhere").status == 2

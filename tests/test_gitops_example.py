"""examples/gitops is a repository whose own CI would pass."""

import os
import shlex
import shutil

import yaml

from tests.support.folder import ROOT

EXAMPLE = ROOT / "examples/gitops"


def test_the_rendered_folder_is_current(folder, monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    if os.environ.get("DCOMPILE_REGENERATE"):
        folder.cli("build", "--strict")
    status, out, err = folder.cli("build", "--check", "--strict")
    assert status == 0, f"{out}{err}\nrun `make generate`"


def test_the_workflow_catches_drift_and_faults(folder):
    shutil.copytree(EXAMPLE, folder.path, dirs_exist_ok=True)
    workflow = yaml.safe_load((folder / ".github/workflows/ci.yaml").read_text("utf-8"))
    lines = [shlex.split(step.get("run", "")) for step in workflow["jobs"]["check"]["steps"]]

    def statuses():
        return [folder.cli(*words[1:]).status for words in lines if words[:1] == ["dcompile"]]

    assert statuses() == [0, 0]
    folder.write({"conf/hardware/l4.yaml": "# @package _global_\nnodes: 3"})
    assert statuses() == [0, 1]
    folder.write({"conf/hardware/l4.yaml": "# @package _global_\nnodes: 0"})
    assert statuses() == [1, 1]


def test_the_check_hook_would_pass_the_first_commit(folder):
    shutil.copytree(EXAMPLE, folder.path, dirs_exist_ok=True)
    status, _, err = folder.cli("check", "--strict", *map(str, folder.path.rglob("*.yaml")))
    assert status == 0, err

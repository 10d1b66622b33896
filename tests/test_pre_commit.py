"""The hooks, installed by real pre-commit in a copy of examples/gitops, and run by `git commit`."""

import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.folder import ROOT, Folder, commit_all, copy_of_the_checkout

pytestmark = pytest.mark.slow

JOB = "defaults: [finetune, hardware: l4, stage: dev, _self_]\nname: extra\n"
MANIFEST = "rendered/k8s/extra/manifest.yaml"
IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]


def git(*words, cwd=None):
    return subprocess.check_output(["git", *words], cwd=cwd, text=True).strip()


def refusal():
    """What the hooks printed, or nothing if the commit went through."""
    done = subprocess.run(
        ["git", *IDENTITY, "commit", "-m", "Work"], capture_output=True, text=True
    )
    return done.stdout + done.stderr if done.returncode else ""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """pre-commit takes most of the time to install dcompile, so that happens once."""
    base = tmp_path_factory.mktemp("hooks")
    source = copy_of_the_checkout(base / "source")
    repository = shutil.copytree(ROOT / "examples/gitops", base / "repository")
    config = yaml.safe_load((repository / ".pre-commit-config.yaml").read_text("utf-8"))
    config["repos"][0].update(repo=str(source), rev=git("rev-parse", "HEAD", cwd=source))
    Folder(repository).write({".pre-commit-config.yaml": yaml.safe_dump(config)})
    commit_all(repository)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRE_COMMIT_HOME", str(base / "cache"))
        install = [sys.executable, "-m", "pre_commit", "install", "--install-hooks"]
        subprocess.run(install, cwd=repository, check=True)
        yield repository


@pytest.fixture
def repository(folder, template):
    shutil.copytree(template, folder.path, dirs_exist_ok=True)
    return folder


def test_a_new_job_cannot_be_committed_without_its_manifest(repository):
    repository.write({"jobs/extra.yaml": JOB, "rendered/k8s/notes.txt": "not rendered"})
    git("add", "jobs")
    assert f"not staged: {MANIFEST}" in refusal()
    git("add", "--update")
    assert f"not staged: {MANIFEST}" in refusal()
    git("add", MANIFEST)
    assert refusal() == ""


def test_a_first_build_cannot_be_left_out(repository):
    repository.write({"dcompile.yaml": "targets: [k8s]\noutput: dépôt files"})
    git("add", "--all")
    printed = refusal()
    assert "not staged: dépôt files/.dcompile-files" in printed
    assert "not staged: dépôt files/k8s/sft-dev/manifest.yaml" in printed


def test_deleting_a_job_removes_its_manifest(repository):
    git("rm", "jobs/dev/sft.yaml")
    assert "files were modified by this hook" in refusal()
    git("add", "rendered")
    assert refusal() == ""
    assert git("ls-files", "rendered/k8s/sft-dev") == ""


def test_a_fault_in_a_fragment_is_reported_once(repository, monkeypatch):
    monkeypatch.setenv("SKIP", "dcompile-build")
    # Enough files for pre-commit to split them into batches, if it may.
    repository.write({f"jobs/{n}.yaml": JOB.replace("extra", f"extra-{n}") for n in range(12)})
    repository.write({"conf/hardware/l4.yaml": "# @package _global_\nnodes: 0"})
    git("add", "--all")
    assert refusal().count("conf/hardware/l4.yaml:2:8: error") == 1


def test_a_deepspeed_config_stands_for_its_job(repository, monkeypatch):
    monkeypatch.setenv("SKIP", "dcompile-build")
    job = JOB + "framework: deepspeed\nnodes: 2\ndeepspeed: {config: ds.json}"
    repository.write({"jobs/extra.yaml": job, "jobs/ds.json": '{"train_batch_size": 8}'})
    git("add", "--all")
    assert refusal() == ""
    repository.write({"jobs/ds.json": '{"train_batch_size": 7}'})
    git("add", "--all")
    assert "[deepspeed-batch]" in refusal()


def test_other_files_pass(repository):
    repository.write({"mkdocs.yml": "site_name: !ENV NAME", "package.json": '{"name": "A B"}'})
    git("add", "--all")
    assert refusal() == ""


def test_renaming_a_scripts_flag_is_caught(repository, monkeypatch):
    monkeypatch.setenv("SKIP", "dcompile-build")
    script = (
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--lr')\np.parse_args()"
    )
    job = "name: extra\nimage: acme/train:1\ncommand: python train.py\nargs: {lr: 1}"
    repository.write({"jobs/extra.yaml": job, "jobs/train.py": script})
    git("add", "--all")
    assert refusal() == ""
    repository.write({"jobs/train.py": script.replace("--lr", "--rate")})
    git("add", "--all")
    assert "jobs/extra.yaml:4:8: error: train.py has no flag '--lr'" in refusal()

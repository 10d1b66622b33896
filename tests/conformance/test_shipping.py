"""Shipped code reaches the ranks that MPI starts and Ray's workers, and fits every kind."""

import os
import subprocess

import pytest

from tests.support.components import need_module, need_program
from tests.support.folder import DCOMPILE, PATIENCE
from tests.support.hosts import isolated, run_on_hosts
from tests.support.matrix import PLACES, frameworks_on, plain
from tests.support.shipping import (
    assert_ran_the_shipped_code,
    outcome_of,
    shipped_job,
    write_wheel,
)
from tests.support.slurm import run_on_slurm

INSTALL = "pip install '.[conformance]'"
ON_EACH_RAY_NODE = """
    import os, ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

    @ray.remote(num_cpus=0)
    def look():
        import helper
        return helper.ANSWER, os.getcwd() == os.environ["CODE_DIR"], os.getcwd()

    ray.init()
    places = [On(node["NodeID"], soft=False) for node in ray.nodes()]
    found = ray.get([look.options(scheduling_strategy=place).remote() for place in places])
    print("found", [each[:2] for each in found], "in", len({each[2] for each in found}))
"""


def rehearsed(target):
    """With no way out of this machine, since Ray looks for one."""
    argv = isolated([*DCOMPILE, "run", "job.yaml", "--as", target])
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def mpi_job(folder, **keys):
    need_module("mpi4py", INSTALL)
    shipped_job(
        folder, 4, framework="mpi", mpi={"implementation": "mpich"}, nproc_per_node=2, **keys
    )


def uploading(folder, target):
    """Compile the job into out/, and return a line that puts its archive in place."""
    [upload] = outcome_of(folder, target).bundles[target].uploads
    upload.snapshot.write_archive(folder / "code.tar.gz")
    assert folder.cli("job.yaml", "--target", target, "-o", "out").status == 0
    return f"install -D code.tar.gz ~/{upload.destination}\n"


@pytest.mark.parametrize("target", ["k8s", "azureml"])
def test_rehearsed_mpi_ranks_start_in_the_code(folder, target):
    mpi_job(folder)
    rehearsed(target)
    assert_ran_the_shipped_code(folder, 4)


def test_mpi_ranks_behind_ssh_start_in_the_code(folder):
    mpi_job(folder, hosts="gpu[01-02]")
    script = uploading(folder, "hostfile") + "out/hostfile/demo/launch.sh"
    result = run_on_hosts(folder, ["login", "gpu01", "gpu02"], script)
    assert result.status == 0, result.out + result.err
    assert_ran_the_shipped_code(folder, 4)


def test_on_slurm_pip_runs_once_on_each_node_before_the_ranks(folder, monkeypatch):
    write_wheel(folder / "wheels", "alpha")
    for name in ("PIP_TARGET", "PYTHONPATH"):
        monkeypatch.setenv(name, str(folder / "site"), prepend=os.pathsep * (name == "PYTHONPATH"))
    requirements = ["--no-index", f"--find-links {folder / 'wheels'}", "alpha"]
    mpi_job(
        folder,
        requirements=requirements,
        setup="python -c 'import alpha'",
        slurm={"container": "none"},
    )
    script = uploading(folder, "slurm") + "sbatch --output=log out/slurm/demo/job.sbatch\n"
    script += 'while [ -n "$(squeue --noheader)" ]; do sleep 0.3; done'
    shellcheck = need_program("shellcheck", "apt-get install shellcheck")
    subprocess.run([shellcheck, "--severity=warning", "out/slurm/demo/job.sbatch"], check=True)
    status, log = run_on_slurm(folder, script).status, (folder / "log").read_text()
    assert (status, log.count("Successfully installed alpha")) == (0, 2), log
    assert_ran_the_shipped_code(folder, 4)


def test_each_ray_worker_has_its_own_copy(folder, patient_ray):
    shipped_job(folder, framework="ray", command="python drive.py")
    folder.write({"src/drive.py": ON_EACH_RAY_NODE})
    assert "found [(42, True), (42, True)] in 2" in rehearsed("k8s")


@pytest.mark.parametrize("place", [place for place in PLACES if place.startswith("k8s:")])
def test_the_api_server_takes_every_kind_with_its_maps(api_server, folder, place):
    shipped_job(folder, **plain(frameworks_on(place)[0], place), requirements=["numpy"])
    accepted, message = api_server.dry_run(folder.files("k8s")["manifest.yaml"])
    assert accepted, message

"""The examples of a service and of JAX, on this machine; both and TPUs on real components."""

import subprocess

import pytest

from tests.conformance.test_kubernetes import assert_accepted
from tests.conformance.test_slurm import SUBMIT, succeeded
from tests.support.folder import DCOMPILE, PATIENCE, SAGEMAKER
from tests.support.hosts import isolated
from tests.support.services import assert_served, served_job
from tests.support.shapes import EXAMPLES, assert_trained, copy_example
from tests.support.slurm import run_on_slurm

WAYS = ["local", "vertex", "azureml", "sagemaker", "k8s"]
SERVICE = {"command": "serve", "port": 8000}
SLICE = {"framework": "jax", "resources": {"tpu": "v6e:4x4"}}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_finishes(folder, example, way):
    copy_example(folder, example)
    words = [f"sagemaker.{key}={value}" for key, value in SAGEMAKER.items()]
    words += [] if way == "local" else ["--as", way]
    argv = isolated([*DCOMPILE, "run", "job.yaml", *words])
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert_trained(example, done.stdout)


@pytest.mark.parametrize(
    "keys",
    [
        {"nodes": 3, "services": {"a": SERVICE}, "spot": True},
        {"nodes": 3, "services": {"a_b": {**SERVICE, "image": "acme/a:1"}, "c": SERVICE}},
        {"framework": "ray", "nodes": 2, "services": {"a": {**SERVICE, "resources": {"gpu": 1}}}},
        SLICE,
        {**SLICE, "resources": {"tpu": "v5e:1x1", "memory": "16Gi"}, "spot": True},
        {**SLICE, "slices": 2, "max_restarts": 1},
        {**SLICE, "slices": 2, "services": {"a": SERVICE}},
    ],
)
def test_the_api_server_takes_it(api_server, folder, keys):
    folder.job(**keys, k8s={"provider": "gke"})
    assert_accepted(api_server, folder)


def test_on_slurm_a_service_outlasts_every_trainer_and_no_more(folder):
    served_job(folder, 8000, 51216)
    folder.write({"job.sbatch": folder.files("slurm")["job.sbatch"].encode()})
    left = "ip netns pids gpu03 | xargs ps -o comm= -p | grep python"
    script = (
        f"{SUBMIT}submit job; for _ in {{1..100}}; do {left} || exit 0; sleep 0.2; done; exit 1"
    )
    result = run_on_slurm(folder, script, nodes=["gpu01", "gpu02", "gpu03"])
    assert result.status == 0, result.out + result.err
    assert_served(succeeded(folder))

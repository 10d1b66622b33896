"""The manifests' own commands form real MPI, TensorFlow and Ray groups."""

import subprocess

import pytest

from tests.support.components import need_module
from tests.support.folder import DCOMPILE, PATIENCE, PROGRAMS, SAGEMAKER, Folder, literally
from tests.support.hosts import isolated, run_on_hosts
from tests.support.texts import HARD

INSTALL = "pip install '.[conformance]'"
AWKWARD = [*HARD, ":", "-np", "--mca", "-h", "-genv"]
SETUP = [
    "echo ran >>setup.log",
    'export FROM_SETUP="it\'s $((1 + 1))"',
    "export LINES_OF_IT='a\nb'",
]


def probe(name):
    return ["python", str(PROGRAMS / f"{name}.py")]


def rehearsed(folder, target):
    """With no way out of this machine, since Ray looks for one."""
    argv = isolated([*DCOMPILE, "run", "job.yaml", "--as", target])
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder.reports()


def mpi_job(folder, **keys):
    need_module("mpi4py", INSTALL)
    folder.job(
        framework="mpi",
        mpi={"implementation": "mpich"},
        command=probe("mpi_sum"),
        nproc_per_node=2,
        args=[literally(word) for word in AWKWARD],
        **keys,
    )


def assert_mpi_world(folder, reports, nodes):
    assert sorted(report["rank"] for report in reports) == list(range(2 * nodes))
    for report in reports:
        assert (report["total"], report["argv"]) == (4**nodes - 1, AWKWARD)
        assert [report["env"][name] for name in ("FROM_SETUP", "LINES_OF_IT")] == ["it's 2", "a\nb"]
        assert [report["env"][name] for name in ("NNODES", "NPROC_PER_NODE")] == [str(nodes), "2"]
    assert (folder / "setup.log").read_text() == "ran\n" * nodes


@pytest.mark.parametrize(
    ("target", "nodes"), [("vertex", 1), ("k8s", 1), ("k8s", 2), ("azureml", 2)]
)
def test_mpi_ranks_meet_after_one_setup_on_each_node(folder, target, nodes):
    mpi_job(folder, nodes=nodes, setup=SETUP)
    assert_mpi_world(folder, rehearsed(folder, target), nodes)


def test_launch_sh_starts_mpi_ranks_on_two_hosts(folder):
    mpi_job(folder, hosts="gpu[01-02]", setup=[*SETUP, "export HOST=$(hostname)"])
    assert folder.cli("job.yaml", "--target", "hostfile", "-o", "out").status == 0
    result = run_on_hosts(folder, ["login", "gpu01", "gpu02"], "out/hostfile/demo/launch.sh")
    assert result.status == 0, result.out + result.err
    reports = sorted(folder.reports(), key=lambda report: report["rank"])
    assert_mpi_world(folder, reports, 2)
    assert [report["env"]["HOST"] for report in reports] == ["gpu01", "gpu01", "gpu02", "gpu02"]


@pytest.mark.parametrize("target", ["k8s", "azureml"])
def test_a_failing_setup_fails_every_mpi_rank(folder, target):
    mpi_job(folder, nodes=2, setup=["sleep 1", "(exit 5)", "true"])
    result = folder.spawn("run", "job.yaml", "--as", target)
    assert (result.status, folder.reports()) == (5, [])


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_every_rank_gets_all_that_setup_changed(folder, shell):
    key = '-----BEGIN-----\nit\'s \\n "$HOME" &\n-----END-----\n'
    setup = ['export COPY="x$KEY"', "unset GONE", "mkdir inner", "cd inner"]
    mpi_job(folder, nodes=1, shell=shell, setup=setup, env={"KEY": key, "GONE": "here"})
    assert rehearsed(folder, "azureml") == []
    found = [report["env"] for report in Folder(folder / "inner").reports()]
    assert [(env["KEY"], env["COPY"], env.get("GONE")) for env in found] == [
        (key, f"x{key}", None)
    ] * 2
    assert sorted(env["OMPI_COMM_WORLD_RANK"] for env in found) == ["0", "1"]


def test_tensorflow_workers_meet_in_an_indexed_job(folder):
    need_module("tensorflow", INSTALL)
    folder.job(
        framework="tensorflow", command=probe("tensorflow_sum"), nodes=2, env={"AWAIT_REPORTS": 2}
    )
    assert [report["total"] for report in rehearsed(folder, "k8s")] == [2, 2]


@pytest.mark.parametrize("target", ["vertex", "azureml", "k8s"])
def test_tensorflow_reaches_its_server_which_then_is_stopped(folder, target):
    need_module("tensorflow", INSTALL)
    roles = {"parameter_server": {"replicas": 1}}
    folder.job(framework="tensorflow", command=probe("tensorflow_sum"), roles=roles)
    [report] = rehearsed(folder, target)
    assert (report["total"], report["device"].split("/")[1]) == (2, "job:ps")


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        ("vertex", {"setup": SETUP, "ray": {"port": 6380}}),
        ("azureml", {"env": {"FROM_SETUP": "it's 2"}}),
        ("azureml", {"setup": SETUP}),
        ("k8s", {"setup": SETUP}),
        ("k8s", {"setup": SETUP, "k8s": {"kind": "job"}}),
        ("sagemaker", {"setup": SETUP, "sagemaker": SAGEMAKER}),
    ],
    ids=["vertex", "azureml", "azureml-setup", "rayjob", "job", "sagemaker"],
)
def test_the_ray_driver_reaches_every_node(folder, patient_ray, target, keys):
    args = [literally(word) for word in AWKWARD]
    folder.job(framework="ray", command=probe("ray_nodes"), nodes=2, args=args, **keys)
    [report] = rehearsed(folder, target)
    assert (report["nodes"], report["argv"]) == (["it's 2"] * 2, AWKWARD)
    assert ":6380" not in report["env"]["RAY_ADDRESS"]


@pytest.mark.parametrize(
    ("target", "env", "processes"),
    # The recipe runs the Kubernetes manifest as it is.
    [("vertex", {}, 2), ("k8s", {"ACCELERATE_USE_CPU": "false"}, 1)],
)
def test_accelerate_forms_one_group_from_the_manifests_variables(folder, target, env, processes):
    need_module("accelerate", INSTALL)
    folder.job(command=probe("accelerate_sum"), nodes=2, env=env)
    found = [(report["processes"], report["total"]) for report in rehearsed(folder, target)]
    assert found == [(processes, 2**processes - 1)] * 2
